"""How long fine-tuning waits for its input, when a wait of fixed length stands for the step.

The wait starts only once its batch has arrived, which is stricter than a device's queue.
"""

import argparse
import contextlib
import json
import time
from typing import Any

import jax

from roberta_jax.batching.shapes import Capacity
from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.cli import process
from roberta_jax.devices.sharding import Devices
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.configured import supervised_task
from roberta_jax.runs.resolution import make_training_set
from roberta_jax.tasks.finetuning import Finetuning
from roberta_jax.text.augment.methods import TEXT_METHODS

# One large accelerator's micro-batch.
TOKENS_PER_DEVICE = 2**16


def make_finetuning(given: argparse.Namespace) -> Finetuning:
    overrides = {"augment.method": given.augment, "train.batch_size": given.batch_size}
    settings = resolve_settings(given.task, overrides)
    task = supervised_task(settings)
    examples = task.reader.read(given.data, "train", "utf-8").examples
    task = task.fitted_to(examples, examples)
    training_set = make_training_set(settings, task, open_tokenizer(given.tokenizer), examples)
    layouts = training_set.choose_layouts(Capacity(1, task.max_length, TOKENS_PER_DEVICE), True)
    devices = Devices.arrange(devices=jax.devices()[:1])
    no_runner: Any = None  # Nothing is evaluated.
    return Finetuning(task, training_set, layouts, [], [], no_runner, devices)


def measure(given: argparse.Namespace) -> None:
    """`input_wait` is all time beyond the steps' own, so also any wait for the interpreter."""
    finetuning = make_finetuning(given)
    started, cpu_started = time.perf_counter(), time.process_time()
    with contextlib.closing(finetuning.batches(range(given.steps))) as batches:
        for _ in batches:
            time.sleep(given.step_ms / 1000)
    step_ms = 1000 * (time.perf_counter() - started) / given.steps
    figures = {
        "input_wait": round(1 - given.step_ms / step_ms, 4),
        "ms_per_step": round(step_ms, 2),
        "cpu_ms_per_batch": round(1000 * (time.process_time() - cpu_started) / given.steps, 2),
    }
    print(json.dumps(figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="as for `finetune --data`")
    parser.add_argument("--task", default="glue:mrpc")
    parser.add_argument("--tokenizer", default="FacebookAI/roberta-base")
    parser.add_argument("--augment", choices=("none", *TEXT_METHODS), default="aeda")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--step-ms", type=float, default=60)
    parser.add_argument("--steps", type=int, default=200)
    # Memory is left as on an accelerator's host: tuned for a CPU's step, threads share one heap.
    process.set_up_process()
    measure(parser.parse_args())


if __name__ == "__main__":
    main()
