"""Retrain the shipped Transformers: `python scripts/retrain.py quick`, and then `full`.

`full` starts from the weights of `quick`. A run that is interrupted resumes from its checkpoint in
the cache, and `--steps` may change in between. `--further` trains the shipped weights on instead.
"""

import argparse
import time
from dataclasses import replace

import pandas as pd
import torch
from safetensors.torch import load_file

import tgeos
from tgeos._util.storage import atomic, cache_folder
from tgeos.companion.pretrained import WEIGHTS, save_weights, with_weights
from tgeos.models.building import training_runs
from tgeos.models.features.samples import Samples
from tgeos.models.soap import Soap
from tgeos.models.transformer import Transformer

STEPS = {"quick": 8000, "full": 7500}
BATCH, RATE, WEIGHT_DECAY, VALIDATION, CHECKS = 384, 2e-3, 0.05, 0.02, 12 * 384
KINSHIP = 5e-3  # draws the embeddings of one family's sources together, as few runs tell them apart
WARM_UP, COOLING, REPORT_EVERY = 200, 0.6, 500  # steps, a share of all steps, and steps


def main(profile: str, steps: int, further: bool, compiled: bool) -> None:
    ensemble = tgeos.sandbox(profile)
    model = tgeos.train(ensemble, "transformer", steps=0, batch=BATCH, learning_rate=RATE)
    if further:
        model = with_weights(ensemble, f"tgeos-{profile}")
    begun = model.settings["steps"]
    network = model.core.requires_grad_()
    samples = Samples(network.scaling, network.windows, training_runs(ensemble)[1])
    torch.manual_seed(0)
    shuffled = samples.usable[torch.randperm(len(samples.usable))]
    held_out, kept = shuffled.tensor_split([int(VALIDATION * len(shuffled))])
    checks = samples.draw(held_out, CHECKS).split(BATCH)

    optimiser, history = (
        Soap(network.parameters(), RATE, WEIGHT_DECAY),
        model.history.to_dict("records"),
    )
    checkpoint = cache_folder() / f"retraining-{profile}.pt"
    if checkpoint.exists():
        weights, optimiser_state, history = torch.load(checkpoint)
        network.load_state_dict(weights, strict=False)
        optimiser.load_state_dict(optimiser_state)
    elif profile == "full" and not further:
        network.load_state_dict(learned(load_file(WEIGHTS / "tgeos-quick.safetensors")), False)
    for layer in network.encoder if compiled else []:
        layer.compile(dynamic=False)

    last = {"step": 0, "seconds": further * model.training_seconds} | (history or [{}])[-1]
    steps += begun
    start, losses = time.process_time() - last["seconds"], []
    torch.manual_seed(last["step"] + 1)
    batches = (batch for batch in samples.batches(kept, BATCH) if len(batch) == BATCH)
    for step in range(last["step"] + 1, steps + 1):
        share = min(1, (step - begun) / WARM_UP, (steps + 1 - step) / (COOLING * (steps - begun)))
        optimiser.param_groups[0]["lr"] = RATE * share / (1 + further)
        optimiser.zero_grad()
        loss = samples.loss(network.regress, next(batches))
        (loss + KINSHIP * scatter_within_families(network)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        losses.append(loss.item())
        if step % REPORT_EVERY == 0 or step == steps:
            validation = sum(samples.loss(network.regress, part).item() for part in checks)
            record = {"step": step, "train": sum(losses) / len(losses)}
            record |= {"validation": validation / len(checks)}
            history.append(record | {"seconds": time.process_time() - start})
            print(history[-1], flush=True)
            losses.clear()
            with atomic(checkpoint) as draft:
                torch.save([learned(network.state_dict()), optimiser.state_dict(), history], draft)

    network.epochs_seen.fill_(steps * BATCH / len(kept))
    table = pd.DataFrame(history)
    seconds, settings = float(table.pop("seconds").iloc[-1]), model.settings | {"steps": steps}
    trained = replace(model, settings=settings, history=table, training_seconds=seconds)
    save_weights(trained, f"tgeos-{profile}")
    checkpoint.unlink()


def scatter_within_families(network: Transformer) -> torch.Tensor:
    kin = network.scaling.kin
    embeddings = network.embed.weight[:, : len(kin)]
    return (embeddings - embeddings @ (kin / kin.sum(0))).square().sum()


def learned(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """All but the scaling, which belongs to the ensemble."""
    return {name: value for name, value in weights.items() if not name.startswith("scaling.")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profile", choices=STEPS)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--further", action="store_true")
    parser.add_argument("--compile", action="store_true", help="faster; needs a C++ compiler")
    arguments = parser.parse_args()
    main(
        arguments.profile,
        arguments.steps or STEPS[arguments.profile],
        arguments.further,
        arguments.compile,
    )
