"""RoBERTa-base pretraining tokens/s, beside Transformers on PyTorch. Run it on an idle machine.

Both sides use bfloat16, the same shapes and the same dropout, on one device. Each measurement has
a process of its own, and the sides take turns.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

from roberta_jax.cli.process import keep_freed_memory

VOCAB_SIZE, MASK_RATE = 50_265, 0.15
# The command line tunes its allocator, so the peer runs both ways and keeps its better figure.
SIDES = ("roberta_jax", "transformers", "transformers-tuned-allocator")
Step = Callable[[], float]


def random_batch(rows: int, length: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    slots = int(MASK_RATE * (length - 2)) + 1
    ids = rng.integers(4, VOCAB_SIZE, (rows, length), np.int32)
    positions = rng.random((rows, length)).argsort()[:, :slots].astype(np.int32)
    return {
        "input_ids": ids,
        "example_ids": np.ones_like(ids),
        "positions": positions,
        "targets": np.take_along_axis(ids, positions, axis=1),
        "is_real": np.ones_like(positions, bool),
    }


def our_step(batch: dict[str, np.ndarray]) -> Step:
    import jax

    from roberta_jax.tasks.mlm import MaskedLMObjective
    from roberta_jax.workflows.pretrain import MLM, new_architecture
    from roberta_jax.workflows.runtime import make_runtime
    from roberta_jax.workflows.settings import resolve_config
    from roberta_jax.workflows.training_run import make_trainer

    length = batch["input_ids"].shape[1]
    config = resolve_config(
        "pretrain:base", {"data.max_length": length, "train.precision": "bfloat16"}
    )
    runtime = make_runtime(
        config, new_architecture(config, VOCAB_SIZE), MLM, True, jax.devices()[:1]
    )
    trainer = make_trainer(config, runtime, MaskedLMObjective(), config.train.steps)
    state = trainer.initial_state({})

    def step() -> float:
        nonlocal state
        state, metrics = trainer.update(state, {name: x[None] for name, x in batch.items()}, 1)
        return float(jax.block_until_ready((state, metrics))[1]["loss"])

    return step


def peer_step(batch: dict[str, np.ndarray]) -> Step:
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = transformers.RobertaConfig(
        vocab_size=VOCAB_SIZE,
        max_position_embeddings=514,
        type_vocab_size=1,
        attn_implementation="sdpa",
    )
    model = transformers.RobertaForMaskedLM(config).to(device).train()
    adamw = torch.optim.AdamW(model.parameters(), 1e-6, (0.9, 0.98), 1e-6, 0.01, fused=True)
    labels = np.full(batch["input_ids"].shape, -100)
    np.put_along_axis(labels, batch["positions"], batch["targets"], axis=1)
    ids, targets = (torch.tensor(x, device=device).long() for x in (batch["input_ids"], labels))

    def step() -> float:
        with torch.autocast(device, torch.bfloat16):
            loss = model(input_ids=ids, labels=targets).loss
        loss.backward()
        adamw.step()
        adamw.zero_grad()
        return loss.item()

    return step


def measure(side: str, rows: int, length: int, steps: int) -> dict[str, float]:
    if side != "transformers":
        keep_freed_memory()
    step = (our_step if side == "roberta_jax" else peer_step)(random_batch(rows, length))
    seconds = []
    for _ in range(2 + steps):
        started = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - started)
    return {
        "tokens_per_second": rows * length / statistics.median(seconds[2:]),
        "first_step_seconds": seconds[0],
        "peak_host_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--steps", type=int, default=3, help="timed, after two that are not")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--side", choices=SIDES, help="measure only this one, once")
    given = parser.parse_args()
    if given.side:
        print(json.dumps(measure(given.side, given.rows, given.length, given.steps)))
        return
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in SIDES}
    for side in SIDES * given.rounds:
        output = subprocess.check_output([sys.executable, *sys.argv, "--side", side])
        runs[side].append(json.loads(output))
        print(side, runs[side][-1], file=sys.stderr)
    medians = {
        side: {name: round(statistics.median(run[name] for run in found), 2) for name in found[0]}
        for side, found in runs.items()
    }
    ours, *peers = (medians[side]["tokens_per_second"] for side in SIDES)
    print(json.dumps(medians | {"ratio": round(ours / max(peers), 2)}, indent=2))


if __name__ == "__main__":
    main()
