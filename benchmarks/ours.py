"""The product's own step and predictions, with its default settings, on one device."""

import argparse
import json
import pathlib
import time
from collections.abc import Iterable

import jax
import numpy as np

import roberta_jax
from benchmarks.work import (
    VOCAB_SIZE,
    Work,
    base_config,
    pretraining_config,
    random_rows,
    sentences,
)
from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.devices.sharding import Batch
from roberta_jax.model.heads.masked_lm import MaskedLM
from roberta_jax.model.products import matmul
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.configured import supervised_task
from roberta_jax.runs.pretraining_model import new_architecture
from roberta_jax.runs.recipe import HeadRecipe, chosen_recipe
from roberta_jax.runs.resolution import make_training_set
from roberta_jax.runs.runtime import make_runtime
from roberta_jax.runs.train import make_trainer
from roberta_jax.tasks.finetuning import Finetuning
from roberta_jax.tasks.mlm.objective import MaskedLMObjective
from roberta_jax.training.flops import training_flops_per_token
from roberta_jax.training.step import Trainer

SCHEDULE_STEPS = 100_000


class Updates:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._state, self._done = trainer, trainer.initial_state({}), 0

    def __call__(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._state, _ = self._trainer.update(self._state, batch, self._done)
            self._done += 1
        jax.block_until_ready(self._state)


def peak_device_bytes() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def pretrain(given: argparse.Namespace) -> Work:
    config = pretraining_config(given)
    architecture = new_architecture(config, config["tokenizer.vocab_size"])
    runtime = make_runtime(config, architecture, MaskedLM(), True, jax.devices()[:1])
    shape = runtime.capacity.shape_for(given.rows, given.length)
    filler = ((0, shape.accumulation * shape.rows - given.rows), (0, 0))
    batch = {
        name: np.pad(rows, filler).reshape(shape.accumulation, shape.rows, -1)
        for name, rows in random_rows(config).items()
    }
    update = Updates(make_trainer(config, runtime, MaskedLMObjective(), SCHEDULE_STEPS))
    return Work(
        lambda: update([batch] * 2),
        lambda: update([batch] * given.steps),
        given.steps * given.rows * given.length,
        peak_device_bytes,
        training_flops_per_token(architecture, given.length, config["data.mask_rate"]),
    )


def finetune(given: argparse.Namespace) -> Work:
    """Leaves the timed batches' token ids for the peer."""
    config = resolve_settings(given.task, {"train.precision": given.precision})
    architecture = new_architecture(base_config(given), VOCAB_SIZE)
    task, tokenizer = supervised_task(config), open_tokenizer(given.tokenizer)
    examples = task.reader.read(given.data, "train", "utf-8").examples
    task = task.fitted_to(examples, examples)
    runtime = make_runtime(config, architecture, task.head, True, jax.devices()[:1])
    training_set = make_training_set(config, task, tokenizer, examples)
    recipe = chosen_recipe(config, task, HeadRecipe(architecture), len(training_set))
    config = config.derived(recipe)
    # As for a data set that is large enough to repay every compilation.
    layouts = training_set.choose_layouts(runtime.capacity, config.data.pack)
    runner = runtime.prediction_runner(task, tokenizer, config.data.pack)
    finetuning = Finetuning(task, training_set, layouts, [], [], runner, runtime.devices)
    # Not the first batches, to which the layouts were fitted.
    steps = range(100, 100 + given.steps)
    ids = [[example[0].ids for example in training_set.encoded(step)] for step in steps]
    pathlib.Path(given.scratch, "batches.json").write_text(json.dumps(ids))
    shapes = {batch["input_ids"].shape: batch for batch in finetuning.batches(steps)}
    # The few timed batches would give a rough figure.
    is_padding = [
        batch["example_ids"].ravel() == 0 for batch in finetuning.batches(range(100, 200))
    ]
    update = Updates(make_trainer(config, runtime, task, SCHEDULE_STEPS))
    return Work(
        lambda: update(shapes.values()),
        lambda: update(finetuning.batches(steps)),
        sum(len(sequence) for batch in ids for sequence in batch),
        peak_device_bytes,
        finetuning.flops_per_token(architecture),
        padding=float(np.concatenate(is_padding).mean()),
    )


def predict(given: argparse.Namespace) -> Work:
    """Leaves the inputs for the peer."""
    model = roberta_jax.load(
        f"{given.scratch}/model", overrides={"train.precision": given.precision}
    )
    examples = (
        supervised_task(resolve_settings(given.task))
        .reader.read(given.data, "dev", "utf-8")
        .examples
    )
    texts = [example.texts for example in examples[: given.examples]]
    pathlib.Path(given.scratch, "texts.json").write_text(json.dumps(texts))
    inputs = [dict(zip(("text", "text_pair"), parts, strict=False)) for parts in texts]
    lengths = [len(model.tokenize(*parts)) for parts in texts]
    by_length = [inputs[index] for index in np.argsort(lengths)]
    # Between them these have every shape of batch. An accelerator's batches need the whole set.
    samples = [by_length[:1], by_length[-1:], by_length[:64], by_length[-64:]]
    return Work(
        lambda: [*map(model.predict, samples if jax.default_backend() == "cpu" else [inputs])],
        lambda: model.predict(inputs),
        sum(lengths),
        peak_device_bytes,
    )


def embed(given: argparse.Namespace) -> Work:
    model = roberta_jax.load(given.model, overrides={"train.precision": given.precision})
    texts = sentences(given)
    tokens = sum(len(model.tokenize(text)) for text in texts)
    return Work(lambda: model.embed(texts), lambda: model.embed(texts), tokens, peak_device_bytes)


def product_ceiling(dtype: str) -> float:
    """The best FLOP/s of bare products, in the model's shapes and in a large square."""
    scale = 1 if jax.default_backend() == "cpu" else 4
    rows, square, rates = 2048 * scale**2, 2048 * scale, []
    product = jax.jit(lambda left, right: matmul(left, right).astype(dtype))
    for m, k, n in ((rows, 768, 3072), (rows, 3072, 768), (square, square, square)):
        left, right = (jax.random.normal(jax.random.key(0), x, dtype) for x in ((m, k), (k, n)))
        for _ in range(5):
            started = time.perf_counter()
            for _ in range(10):
                result = product(left, right)
            result.block_until_ready()
            rates.append(10 * 2 * m * k * n / (time.perf_counter() - started))
    return max(rates)
