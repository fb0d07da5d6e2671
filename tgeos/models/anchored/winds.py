"""Learning which way, and how fast, emissions spread at each place, from whole maps."""

from typing import Any

import torch
from torch import Tensor, nn

from tgeos.models.anchored.learning import Lessons
from tgeos.models.anchored.network import Context, Network
from tgeos.models.anchored.transport import Layout, mix, transport

_WIDTH, _RATE = 16, 0.03
_PLAIN = torch.tensor([0.5, 0.25, 0.25])


class WindLessons(Lessons):
    """Lessons in which the transport's stencils are learned too, by a small network of the places'
    descriptors. The mixing is fixed, so that each run takes only a few maps a month."""

    runs_a_step = 8

    def __init__(self, mixing: Tensor, reference: Tensor, layout: Layout, *plain: Any) -> None:
        """`reference` is (month, channel, row, column), and `plain` is what `Lessons` take."""
        super().__init__(*plain)
        self.reference, self.layout = reference, layout
        self.changes = torch.empty(len(self.sample.others), *reference.shape, dtype=torch.bfloat16)
        for run, (emissions, _) in zip(self.changes, self.sample.read(), strict=True):
            for month, anchor in enumerate(self.sample.base.emissions):
                run[month] = mix(mixing, emissions[month] - anchor)
        last = nn.Conv2d(_WIDTH, 2 * len(_PLAIN) * len(layout.strides), 1)
        nn.init.zeros_(last.weight)
        self.winds = nn.Sequential(
            nn.Conv2d(self.maps.shape[1], _WIDTH, 1),
            nn.SiLU(),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1, padding_mode="replicate"),
            nn.SiLU(),
            last,
        )
        self.own_parameters = [{"params": list(self.winds.parameters()), "lr": _RATE}]

    def stencils(self, month: int) -> Tensor:
        """(range, axis, 3, row, column): what a cell keeps, and what it takes from either side."""
        shifts = self.winds(self.maps[month]).unflatten(0, (-1, 2, len(_PLAIN)))
        return (_PLAIN.log()[:, None, None] + shifts).softmax(2)

    def draw(self, count: int) -> Tensor:
        months = self.sample.months
        return torch.multinomial(self.often * (months == months[super().draw(1)]), count, True)

    def inputs(
        self, network: Network, runs: Tensor, places: Tensor
    ) -> tuple[Tensor, Tensor, Context]:
        month, cells = int(self.sample.months[places[0]]), self.sample.cells[places]
        fields = torch.cat([self.reference[None, month], self.changes[runs, month]])
        wraps = self.sample.base.grid.wraps
        reads = transport(fields, self.layout, wraps, cells, self.stencils(month))
        context = network.context_of([each[0] for each in reads], self.descriptors[places].T)
        return network.signals([each[1:] for each in reads], context), self.forcing[runs], context
