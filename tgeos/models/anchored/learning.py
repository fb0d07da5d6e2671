"""Training the shared network so that, with each cell's regression, it predicts unseen runs."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from tgeos.models.anchored import local
from tgeos.models.anchored.network import Context, Network
from tgeos.models.anchored.sample import Sample
from tgeos.models.soap import Soap
from tgeos.models.training import History, optimise

SMALL_RUN = 0.3  # of the median run's mean square change: a smaller run counts less
# Weights in the loss, beside the left-out runs' errors. They fade with many runs.
_EVIDENCE, _SHARED_ERROR, _BEYOND_DIRECT, _SECTORS, _SPECIES, _UNEVEN = 6.0, 1.0, 0.2, 2.0, 0.6, 0.7
_FEW_RUNS = 4


class Schedule(NamedTuple):
    steps: int
    cells: int  # drawn in a step
    learning_rate: float


class Lessons:
    """A network's view of the sample: its inputs, and the truth in its units."""

    runs_a_step = 12

    def __init__(
        self, sample: Sample, unit: Tensor, descriptors: Tensor, forcing_unit: Tensor
    ) -> None:
        self.sample, self.unit, self.maps = sample, sample.at_places(unit), descriptors
        self.often = sample.size / sample.chance
        self.own_parameters: list[dict] = []  # the optimiser's groups, besides the network's
        self.descriptors = sample.at_places(descriptors.flatten(2)).T.contiguous()
        self.truth = (sample.truth / self.unit).movedim(-1, 0).contiguous()
        self.forcing = sample.forcing[:, : len(forcing_unit)] / forcing_unit

    def draw(self, count: int) -> Tensor:
        """Places, by how much they change."""
        return torch.multinomial(self.often, count, True)

    def inputs(
        self, network: Network, runs: Tensor, places: Tensor
    ) -> tuple[Tensor, Tensor, Context]:
        sample = self.sample
        weights = sample.components @ network.mixing().T
        levels = (sample.levels[places] @ weights).movedim(0, -1).contiguous()
        context = network.context_of(levels.unbind(), self.descriptors[places].T)
        rows = (places * len(sample.others) + runs[:, None]).flatten()
        changes = sample.changes.flatten(0, 1).index_select(0, rows).float() @ weights
        pattern = "(run place) read channel -> read run channel place"
        changes = rearrange(changes, pattern, run=len(runs)).contiguous()
        return network.signals(changes.unbind(), context), self.forcing[runs], context

    def wanted(self, runs: Tensor, places: Tensor) -> Tensor:
        return self.truth[places[:, None], runs].movedim(0, -1).contiguous()


def teach(network: Network, lessons: Lessons, runs: Tensor, schedule: Schedule) -> History:
    """Each step takes a few runs at a few places."""
    sample, often = lessons.sample, lessons.often
    # The loss is in physical units, in which a run with small changes counts as much as any.
    importance = (lessons.unit.square() / sample.size).permute(2, 0, 1).contiguous()
    size = (sample.truth.square().nanmean(2).nan_to_num() / sample.chance).sum(-1) / often.sum()
    typical = size[runs].mean(0).maximum(1e-3 * importance.mean((0, 2)))
    size = size / typical
    run_weight = (size + SMALL_RUN * size[runs].median(0).values + 1e-4) ** -1
    run_weight /= (run_weight * size.clamp(min=0.01))[runs].mean(0) * typical
    usual, few = torch.ones(network.targets), min(1, _FEW_RUNS / len(runs))
    # Very few runs are fitted by any basis, so their evidence says little of which is right.
    by_evidence = _EVIDENCE if len(runs) >= _FEW_RUNS else 1

    def batch_loss() -> Tensor:
        some = runs[torch.randperm(len(runs))[: lessons.runs_a_step]]
        places = lessons.draw(schedule.cells)
        response = network(*lessons.inputs(network, some, places))
        truth = lessons.wanted(some, places)
        errors, evidence = local.leave_one_out(response, truth)
        shared = (response.change - truth).nan_to_num()
        beyond = (response.change - response.direct) * network.positive[..., None]
        weight = importance[places].permute(1, 2, 0) * run_weight[some, :, None, None]
        squares = errors.square() + few**2 * _SHARED_ERROR * shared.square()
        misses = (squares * weight).mean((0, 2, 3))
        # Each target's error counts by its logarithm, so the priors yield as the fit improves.
        usual.lerp_(misses.detach(), 0.1)
        prior = _priors(network) + _BEYOND_DIRECT * (beyond.square() * weight).mean()
        return (misses / (usual + 1e-6)).mean() + few * (by_evidence * evidence + prior)

    # These have far to go, and so take longer steps.
    logarithms = [network.ranges, network.direct, network.floor, network.steer.bias]
    logarithms += network.mixing.parameters()
    rest = [each for each in network.parameters() if all(each is not it for it in logarithms)]
    rate = schedule.learning_rate
    groups = [{"params": logarithms, "lr": 5 * rate}, {"params": rest}, *lessons.own_parameters]
    return optimise(
        network,
        batch_loss,
        steps=schedule.steps,
        learning_rate=rate,
        optimiser=Soap(groups, rate),
        label="anchored",
    )


def _priors(network: Network) -> Tensor:
    """A tonne is much the same whoever emits it, and each family makes a share of the particles."""
    mixing, varied = network.mixing, network.varied[:, 0] > 0
    sources = (
        _SECTORS * mixing.by_sector.square().mean() + _SPECIES * mixing.by_species.square().mean()
    )
    shares = network.direct.unflatten(1, (-1, len(varied))).logsumexp(1)[:, varied]
    unevenness = ((shares - shares.mean(1, keepdim=True)).square() * network.positive).sum()
    # Of three families or fewer, all are likely to be precursors; of more, some are not.
    return sources + _UNEVEN * unevenness / 2 * (3 / varied.sum().clamp(min=3)) ** 3
