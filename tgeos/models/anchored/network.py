"""The network that all cells share: transport, then chemistry."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from tgeos.models.anchored.transport import DILATIONS, RANGES, Mixing, carry
from tgeos.models.core import Base, Cells

_NOISE_FEATURES = 8
_TRACE = 1e-3  # of a typical flux: below this, a change is no longer measured in proportion


class Setting(NamedTuple):
    """All that follows from a month's weather and base run, and so is known before any request."""

    attention: Tensor  # (stage, axis, 3, lat, lon)
    reach: Tensor  # (range, head, channel, cell)
    sides: Tensor  # (side, axis, channel, cell)
    context: Tensor  # (feature, cell)

    def at(self, cells: Cells) -> "Setting":
        return Setting(self.attention, *(part[..., cells] for part in self[1:]))


class Response(NamedTuple):
    """Each is (run, target, …, cell), and zero where nothing has changed."""

    change: Tensor  # by statistic, in units of the cell's usual change
    basis: Tensor  # what the cell's own regression is on
    noise: Tensor  # its squares add up to the variance that the regression leaves


class Dense(nn.Linear):
    """A linear layer over the last dimension but one, which leaves the cells contiguous."""

    def forward(self, input: Tensor) -> Tensor:
        product = torch.matmul(self.weight.expand(*input.shape[:-2], -1, -1), input)
        return product if self.bias is None else product + self.bias[:, None]


class Network(nn.Module):
    varied: Tensor  # (channel, 1): one that training never varied has no known effect, so gets none
    curved: Tensor  # whether the response may be other than linear in the emissions

    def __init__(self, base: Base, descriptors: int, width: int, heads: int, rank: int) -> None:
        super().__init__()
        self.wraps, self.relative = base.wraps, base.relative_emissions
        self.targets, self.parts = len(base.targets), [len(base.stats), rank, _NOISE_FEATURES]
        self.mixing = Mixing(base)
        self.channels = channels = len(self.mixing.members)
        signals = (heads + 2) * channels + len(base.forcing)
        self.register_buffer("varied", torch.ones(channels, 1))
        self.register_buffer("curved", torch.tensor(True))
        self.attention = nn.Sequential(
            nn.Conv2d(descriptors, 16, 1),
            nn.SiLU(),
            nn.Conv2d(16, 16, 3, padding=1, padding_mode="replicate"),
            nn.SiLU(),
            nn.Conv2d(16, len(DILATIONS) * 6, 1),
        )
        # Each head starts by listening at its own distance.
        centre = torch.linspace(0.5, RANGES - 2.5, heads)[:, None]
        prior = -0.5 * (torch.arange(RANGES)[:, None, None] - centre).abs()
        self.ranges = nn.Parameter(prior.repeat(1, 1, channels))
        self.describe = nn.Sequential(Dense(descriptors, width), nn.SiLU())
        self.shift_ranges = Dense(width, RANGES * heads * channels, bias=False)
        nn.init.zeros_(self.shift_ranges.weight)
        self.context = nn.Sequential(
            Dense(width + heads * channels, width), nn.SiLU(), Dense(width, 3 * width)
        )
        self.sense = Dense(signals, width, bias=False)
        self.react = Dense(width, width, bias=False)
        self.gate = Dense(signals, width, bias=False)
        self.output = Dense(width, self.targets * sum(self.parts), bias=False)
        self.output.weight.data.unflatten(0, (self.targets, -1))[:, -_NOISE_FEATURES:] *= 0.2

    def setting(self, reference: Tensor, descriptors: Tensor, cells: Cells) -> Setting:
        """`reference` (channel, lat, lon) is what changes are measured against."""
        attention = self.attention(descriptors).unflatten(0, (len(DILATIONS), 2, 3)).softmax(2)
        described = self.describe(descriptors.flatten(1)[:, cells])
        shifts = self.shift_ranges(described).unflatten(0, self.ranges.shape)
        shares = (self.ranges[..., None] + shifts).softmax(0)
        ranges, sides = carry(reference, attention, self.wraps, cells)
        level = (shares * torch.stack(ranges)[:, None]).sum(0) + _TRACE
        contrast = sides.flip(0) / (2 * (sides.mean(0) + _TRACE).square())
        context = self.context(torch.cat([described, 0.5 * level.log().flatten(0, 1)]))
        return Setting(
            attention, self.varied * shares / level, (self.varied * contrast).contiguous(), context
        )

    def forward(self, change: Tensor, forcing: Tensor, setting: Setting, cells: Cells) -> Response:
        """Respond to changes (run, channel, lat, lon) and (run, name) from the base run."""
        stages, sides = carry(change, setting.attention, self.wraps, cells)
        arriving = stages[0][:, None] * setting.reach[0]
        for stage, reach in zip(stages[1:], setting.reach[1:], strict=True):
            arriving.addcmul_(stage[:, None], reach)
        # Which side changes more matters to the extremes, as they come with one day's wind.
        tilt = sides[1] * setting.sides[1] - sides[0] * setting.sides[0]
        drivers = forcing[..., None].expand(-1, -1, arriving.shape[-1])
        signals = torch.cat([arriving.flatten(1, 2), tilt.flatten(1, 2), drivers], 1)

        # Every feature is a change times a slope, which depends on the place and on the regime.
        first, second, slope = setting.context.chunk(3)
        if self.curved:
            regime = signals.asinh() if self.relative else (signals.clamp(min=-1) + 1.3).log()
            hidden = silu(self.sense(regime).add_(first))
            slope = silu(self.react(hidden).add_(second)).add(slope)
        gated = self.gate(signals)
        outputs = self.output(gated.addcmul(gated, slope)).unflatten(1, (self.targets, -1))
        return Response(*outputs.split(self.parts, 2))
