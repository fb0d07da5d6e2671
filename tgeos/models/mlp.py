"""A multilayer perceptron on the paper's features."""

from typing import ClassVar

from torch import Tensor, nn

from tgeos.models.cellwise import CellwiseNetwork
from tgeos.models.core import Base


class MLP(CellwiseNetwork):
    DEFAULTS: ClassVar = {"width": 256, "depth": 4, "learning_rate": 2e-3}
    BUDGETS: ClassVar = {
        "smoke": {"steps": 150, "batch": 128},
        "quick": {"steps": 2000, "batch": 256},
        "full": {"steps": 18000, "batch": 256},
    }

    def __init__(
        self,
        base: Base,
        change: bool,
        width: int,
        depth: int,
        steps: int,
        batch: int,
        learning_rate: float,
    ) -> None:
        super().__init__(base, change, steps, batch, learning_rate)
        self.embed = nn.Linear(self.feature_count, width)
        self.layers = nn.Sequential()
        for outputs in [width] * (depth - 1) + [self.output_count]:
            self.layers.extend([nn.GELU(), nn.Linear(width, outputs)])

    def regress(self, windows: Tensor) -> Tensor:
        return self.layers(self.embed(self.features(windows)))
