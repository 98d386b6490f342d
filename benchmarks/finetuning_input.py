"""How long fine-tuning waits for its input, when a wait of fixed length stands for the step.

The wait starts only once its batch has arrived, which is stricter than a device's queue.
"""

import argparse
import contextlib
import json
import time

import jax

from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.cli import process
from roberta_jax.tasks.finetuning import Finetuning, TrainingSet
from roberta_jax.text.augmentation import METHODS, Augmentation
from roberta_jax.training.batch_shape import Capacity
from roberta_jax.training.sharding import Devices
from roberta_jax.workflows.settings import resolve_config
from roberta_jax.workflows.task_catalogue import make_task, read_examples

# One large accelerator's micro-batch.
TOKENS_PER_DEVICE = 2**16


def make_finetuning(given: argparse.Namespace) -> Finetuning:
    task = make_task(resolve_config(given.task), open_tokenizer(given.tokenizer))
    examples = read_examples(task, given.data, "train", "utf-8")
    task, augmentation = task.fitted_to(examples, examples), Augmentation(given.augment)
    units = task.training_units(examples, augmentation.is_on)
    training_set = TrainingSet(task, units, augmentation, given.batch_size, seed=0)
    layouts = training_set.choose_layouts(Capacity(1, task.max_length, TOKENS_PER_DEVICE), True)
    devices = Devices.arrange(devices=jax.devices()[:1])
    return Finetuning(training_set, layouts, dev=[], runner=None, devices=devices)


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
    parser.add_argument("--augment", choices=METHODS, default="aeda")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--step-ms", type=float, default=60)
    parser.add_argument("--steps", type=int, default=200)
    # Memory is left as on an accelerator's host: tuned for a CPU's step, threads share one heap.
    process.set_up_process()
    measure(parser.parse_args())


if __name__ == "__main__":
    main()
