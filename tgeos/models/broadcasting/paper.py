"""The published network and its training, written from the paper's description."""

import math

import torch
import xarray as xr
from torch import nn

from tgeos.data.stations.windows import LEADS
from tgeos.models.broadcasting.batches import Batch, errors, shuffled, tensor
from tgeos.models.training import History, optimise

WIDTH = 64


def lstm(inputs: int, width: int, *, layers: int = 1, both_ways: bool = False) -> nn.LSTM:
    """An LSTM that starts as is customary: Glorot, orthogonal recurrence, open forget gates."""
    layer = nn.LSTM(inputs, width, layers, batch_first=True, bidirectional=both_ways)
    for name, weight in layer.named_parameters():
        if name.startswith("weight"):
            (nn.init.orthogonal_ if "_hh" in name else nn.init.xavier_uniform_)(weight)
        else:
            nn.init.zeros_(weight)
            nn.init.constant_(weight[width : 2 * width], 0.5)  # torch adds two biases
    return layer


class EncoderDecoder(nn.Module):
    """Texts S1 and S2: the encoder's last hidden state starts a decoder that takes no input."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.encoder, self.decoder = lstm(inputs, width), lstm(1, width)

    def forward(self, history: torch.Tensor) -> torch.Tensor:
        _, (hidden, cell) = self.encoder(history)
        nothing = history.new_zeros(len(history), LEADS.size, 1)
        return self.decoder(nothing, (hidden, torch.zeros_like(cell)))[0]


def broadcast(values: torch.Tensor, decay: torch.Tensor, distance: torch.Tensor) -> torch.Tensor:
    """The broadcasting layer: B_p(t) = Σ_s softmax_s(−w_s · D_ps) · Z_s(t)."""
    return torch.einsum("ps,istc->iptc", torch.softmax(-decay * distance, dim=1), values)


class Paper(nn.Module):
    def __init__(self, reference: xr.Dataset) -> None:
        super().__init__()
        sizes = reference.sizes
        self.obs_mean, self.obs_std = tensor(reference.obs_mean), tensor(reference.obs_std)
        self.ctm_mean, self.ctm_std = tensor(reference.ctm_mean), tensor(reference.ctm_std)
        at_targets = reference.sel(variable=reference.target.values)
        self.mean, self.std = tensor(at_targets.obs_mean), tensor(at_targets.obs_std)
        self.sources = nn.ModuleList(
            nn.Sequential(
                EncoderDecoder(sizes["variable"], WIDTH),
                nn.Dropout(0.5),
                nn.Linear(WIDTH, WIDTH),
                nn.ReLU(),
            )
            for _ in range(sizes["station"])
        )
        self.decay = nn.Parameter(torch.zeros(sizes["station"]))
        self.reader = lstm(sizes["feature"], WIDTH // 2, layers=2, both_ways=True)
        self.mixer = lstm(2 * WIDTH, WIDTH // 2, layers=2, both_ways=True)
        self.dropout = nn.Dropout(0.5)
        self.heads = nn.Parameter(torch.randn(LEADS.size, WIDTH, sizes["target"]) / WIDTH)
        self.offsets = nn.Parameter(torch.zeros(LEADS.size, sizes["target"]))

    def rates(self) -> torch.Tensor:
        """The decay rate of each source's weight, per km: (source, target)."""
        return self.decay.clamp(min=0)[:, None].expand(-1, len(self.mean))

    def forward(self, batch: Batch) -> torch.Tensor:
        self.decay.data.clamp_(min=0)  # projected, so that a rate at zero keeps its gradient
        history = (batch.obs - self.obs_mean) / self.obs_std
        # A gap takes the window's last value before it, or else the mean.
        hours = torch.arange(history.shape[2])[:, None]
        history = history.gather(2, (hours * history.isfinite()).cummax(2).values).nan_to_num()
        decoded = torch.stack([part(history[:, s]) for s, part in enumerate(self.sources)], dim=1)
        spread = broadcast(decoded, self.decay, batch.distance)
        ctm = ((batch.ctm - self.ctm_mean) / self.ctm_std).nan_to_num()
        joined = torch.cat([self.reader(ctm.flatten(0, 1))[0], spread.flatten(0, 1)], dim=-1)
        hidden = self.dropout(self.mixer(joined)[0])
        output = torch.einsum("ntc,tcv->ntv", hidden, self.heads) + self.offsets
        return self.mean + self.std * output.unflatten(0, ctm.shape[:2])

    def fit(
        self, training: Batch, validation: Batch, epochs: int = 32, batch_size: int = 128
    ) -> History:
        def loss(batch: Batch) -> torch.Tensor:
            return errors(self(batch) / self.std, batch.truth / self.std).abs().mean()

        batches = shuffled(training, batch_size)
        return optimise(
            self,
            lambda: loss(next(batches)),
            steps=epochs * math.ceil(len(training.hour) / batch_size),
            learning_rate=1e-3,
            anneal=False,
            validation_loss=lambda: float(loss(validation)),
            reports=epochs,
            label="published forecaster",
        )
