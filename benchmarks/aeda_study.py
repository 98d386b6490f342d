"""Does AEDA help? The paper's study, on this library's trainer and augmentation stage.

A sample of the training file is split before it is augmented, and its dev part picks the weights
that are tested; every arm is evaluated at the same interval. `control` has no augmentation, but as
many updates as the augmented arms. Finished runs are kept, and the same command goes on.
"""

import argparse
import collections
import itertools
import json
import math
import pathlib
import shutil
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from matplotlib.figure import Figure

import roberta_jax
from benchmarks import aeda_models, script
from roberta_jax.batching.training_set import TrainingSet
from roberta_jax.devices.sharding import Batch, Devices
from roberta_jax.model.blueprint import Blueprint
from roberta_jax.reading.classes.examples import Labelled
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.configured import supervised_task
from roberta_jax.runs.dev_split import choose_dev
from roberta_jax.tasks.supervised import json_lines
from roberta_jax.text.augment.augmentation import Augmentation, Augmenter
from roberta_jax.text.augment.wordnet import english_lexicon
from roberta_jax.text.shuffling import permute
from roberta_jax.training.optimizer import Optimizer
from roberta_jax.training.step import Trainer

# The paper's input lengths, in words.
LENGTHS = {"sst2": 50, "cr": 50, "subj": 40, "trec": 25, "pc": 25}
NETWORKS = {"cnn": aeda_models.CNN, "bilstm": aeda_models.BiLSTM}
ARMS = ("none", "control", "eda", "aeda")
BATCH_SIZE = 32
COLUMNS = {"data.text_columns": "1", "data.label_column": "0", "data.header": False}
TASK = supervised_task(resolve_settings("classify", COLUMNS))


class Run(NamedTuple):
    model: str
    size: int  # 0 is the whole file.
    data_set: str
    seed: int
    arm: str
    copies: int
    epochs: int
    vectors: str
    data: str

    @property
    def augmentation(self) -> Augmentation:
        is_on = self.arm in ("eda", "aeda")
        return Augmentation(self.arm, self.copies, self.seed) if is_on else Augmentation()

    def schedule(self, examples: int) -> tuple[int, int]:
        """The number of updates, and of those between evaluations."""
        one_pass = math.ceil(examples / BATCH_SIZE)
        return one_pass * self.epochs * (1 if self.arm == "none" else 1 + self.copies), one_pass


class Splits(NamedTuple):
    train: list[Labelled]
    dev: list[Labelled]
    test: list[Labelled]


def read_splits(run: Run) -> Splits:
    rows, test = (
        TASK.reader.read(f"{run.data}/{run.data_set}/{x}.txt", x, "utf-8").examples
        for x in ("train", "test")
    )
    tested = {TASK.reader.split_key(row)[0] for row in test}
    rows = [row for row in rows if TASK.reader.split_key(row)[0] not in tested]
    rows = [
        rows[at] for at in permute(np.arange(len(rows)), len(rows), run.seed)[: run.size or None]
    ]
    dev = choose_dev([*map(TASK.reader.split_key, rows)], 0.1, run.seed)
    train = [row for at, row in enumerate(rows) if at not in dev]
    return Splits(train, [rows[at] for at in sorted(dev)], test)


class CrossEntropy:
    def weights(self, batch: Batch) -> dict[str, Any]:
        return {"label": np.float32(batch["label"].size)}

    def losses(self, model: Any, batch: Batch, key: Any) -> dict[str, Any]:
        logits = model(batch["words"], key)
        return {
            "label": optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).sum()
        }


def train_network(run: Run, splits: Splits, glove: str | None) -> float:
    rewriter = run.augmentation.text_rewriter(()) if run.augmentation.is_on else None
    augmenter = Augmenter(run.augmentation, TASK.augmented, rewriter)
    no_encoder: Any = None  # These networks read words, not tokens.
    training_set = TrainingSet(splits.train, no_encoder, augmenter, BATCH_SIZE, run.seed)
    steps, eval_every = run.schedule(len(splits.train))
    batches = [training_set.examples(step) for step in range(steps)]
    words = {word for x in itertools.chain(*batches, *splits) for word in x.texts[0].split()}
    vectors = (aeda_models.glove_vectors if glove else aeda_models.model_vectors)(
        run.vectors, words
    )
    numbers = {word: number for number, word in enumerate(vectors, 1)}
    table = np.pad(np.stack([*vectors.values()]), ((1, 0), (0, 0)))  # Unknown words are zero.
    labels, length = sorted({x.label for x in itertools.chain(*splits)}), LENGTHS[run.data_set]

    def encode(examples: Sequence[Labelled]) -> Batch:
        rows = [[numbers.get(word, 0) for word in x.texts[0].split()[:length]] for x in examples]
        ids = np.array([row + [0] * (length - len(row)) for row in rows])
        label = np.array([labels.index(x.label) for x in examples], np.int32)
        return {"words": table[ids], "example_ids": ids.astype(np.int32), "label": label}

    model = Blueprint.of(lambda rngs: NETWORKS[run.model](table.shape[1], len(labels), rngs))
    adam = Optimizer(len(batches), 1e-3, warmup=0, weight_decay=0, beta2=0.999, epsilon=1e-7)
    trainer = Trainer(
        model, CrossEntropy(), adam, Devices.arrange(devices=jax.devices()[:1]), run.seed
    )
    classify = jax.jit(lambda parameters, words: model.bind(parameters)(words, None))
    state, dev, test = trainer.initial_state({}), encode(splits.dev), encode(splits.test)
    lowest, best = math.inf, None
    for step, examples in enumerate(batches):
        batch = {name: array[None] for name, array in encode(examples).items()}
        state, _ = trainer.update(state, batch, step)
        if (step + 1) % eval_every == 0:
            logits = classify(state.parameters, dev["words"])
            loss = optax.softmax_cross_entropy_with_integer_labels(logits, dev["label"]).mean()
            if best is None or loss < lowest:
                lowest, best = loss, jax.tree.map(np.array, state.parameters)
    return float(np.mean(classify(best, test["words"]).argmax(-1) == test["label"]))


def train_encoder(run: Run, splits: Splits, folder: pathlib.Path) -> float:
    folder.mkdir(parents=True, exist_ok=True)
    known = {example.label for example in splits.train}
    # A small sample may lack a rare class, whose test rows then count as wrong.
    scorable = [[x for x in part if x.label in known] for part in splits]
    train, dev, test = (folder / f"{name}.jsonl" for name in Splits._fields)
    for path, part in zip((train, dev, test), scorable, strict=True):
        rows = [{"text": x.texts[0], "label": x.label} for x in part]
        path.write_text(json_lines(rows), "utf-8")
    steps, eval_every = run.schedule(len(splits.train))
    settings = {
        "seed": run.seed,
        "train.batch_size": BATCH_SIZE,
        "train.steps": steps,
        "train.eval_every": eval_every,
        "train.best_margin": 0,  # As for the study's other models.
        "model.fit_head": False,
        "optimizer.learning_rate": 5e-5,
        "augment.method": run.augmentation.method,
        "augment.copies": run.augmentation.copies,
    }
    roberta_jax.finetune("classify", train, run.model, folder / "run", dev=dev, overrides=settings)
    scores = roberta_jax.evaluate(folder / "run", test)
    shutil.rmtree(folder)
    return scores["accuracy"] * scores["examples"] / len(splits.test)


def summarize(results: dict[Run, float], arms: Sequence[str], folder: pathlib.Path) -> None:
    """Prints mean test accuracy and its deviation over seeds, and plots each arm's gain."""
    cells: dict[tuple, dict[str, list[float]]]
    cells = collections.defaultdict(lambda: collections.defaultdict(list))
    for run, accuracy in results.items():
        cells[run.model, run.size or "all", run.data_set][run.arm].append(100 * accuracy)
    print(f"| Model | Examples | Data | {' | '.join(arms)} |\n{'|---' * (3 + len(arms))}|")
    figure = Figure((8, 1.5 + 0.45 * len(cells)), layout="constrained")
    axes = figure.subplots()
    for place, (key, scores) in enumerate(cells.items()):
        shown = [
            f"{statistics.mean(x):.1f}" + (f" ± {statistics.stdev(x):.1f}" if len(x) > 1 else "")
            for x in (scores[arm] for arm in arms)
        ]
        print(f"| {' | '.join(map(str, [*key, *shown]))} |")
        for number, arm in enumerate(arms[1:]):
            gains = np.subtract(scores[arm], scores[arms[0]])
            places = [place + 0.2 * (number - 1)] * len(gains)
            axes.plot(gains, places, f"C{number}o-", alpha=0.7, label=None if place else arm)
    axes.set_yticks(range(len(cells)), [" ".join(map(str, key)) for key in cells], parse_math=False)
    axes.set(xlabel=f"Test accuracy over `{arms[0]}`, in points, for each seed")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=3)
    figure.savefig(folder / "gains.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="holds SET/train.txt and SET/test.txt: label, tab, text")
    parser.add_argument("--workdir", required=True, type=pathlib.Path)
    parser.add_argument("--models", nargs="+", default=[*NETWORKS], help="or any RoBERTa model")
    parser.add_argument("--sets", nargs="+", default=[*LENGTHS], choices=LENGTHS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[500, 2000, 5000, 0], help="0: all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--arms", nargs="+", default=ARMS, choices=ARMS)
    parser.add_argument("--copies", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=10)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--glove", help="such as glove.840B.300d.txt")
    source.add_argument("--vectors-from", default="FacebookAI/roberta-base", metavar="MODEL")
    script.run(parser, study)


def study(given: argparse.Namespace) -> None:
    if "eda" in given.arms:
        english_lexicon()  # If WordNet is missing, say so before any work.
    if not given.glove and set(given.models) & set(NETWORKS):
        print(f"Without --glove, the frozen word vectors come from {given.vectors_from}.\n")
    given.workdir.mkdir(parents=True, exist_ok=True)
    log = given.workdir / "runs.jsonl"
    rows = [*map(json.loads, log.read_text().splitlines())] if log.exists() else []
    done = {Run(*map(row.get, Run._fields)): row["accuracy"] for row in rows}
    grid = itertools.product(given.models, given.sizes, given.sets, given.seeds, given.arms)
    vectors = given.glove or given.vectors_from
    runs = [
        Run(*x, given.copies, given.epochs, vectors if x[0] in NETWORKS else "", given.data)
        for x in grid
    ]
    for run in runs:
        if run in done:
            continue
        splits = read_splits(run)
        if run.model in NETWORKS:
            done[run] = train_network(run, splits, given.glove)
        else:
            name = "-".join(map(str, run[:-2])).replace("/", "_")
            done[run] = train_encoder(run, splits, given.workdir / name)
        with log.open("a") as file:
            file.write(json.dumps(run._asdict() | {"accuracy": done[run]}) + "\n")
        jax.clear_caches()
    summarize({run: done[run] for run in runs}, given.arms, given.workdir)


if __name__ == "__main__":
    main()
