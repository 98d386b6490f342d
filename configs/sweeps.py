"""The paper's experiments, at its size and (`-small`) at a laptop's. See docs/experiments.md."""

from typing import Any

from . import published

Stage = dict[str, Any]

FIVE_SEEDS, THREE_SEEDS = [0, 1, 2, 3, 4], [0, 1, 2]
# Where each task's files are, under --data.
_DATA: dict[str, Stage] = {
    **{
        f"glue:{folder.lower().replace('-', '')}": {"data": f"glue/{folder}"}
        for folder in ("CoLA", "SST-2", "MRPC", "STS-B", "QQP", "MNLI", "QNLI", "RTE")
    },
    "squad:v1": {"data": "squad/train-v1.1.json", "dev": "squad/dev-v1.1.json"},
    "squad:v2": {"data": "squad/train-v2.0.json", "dev": "squad/dev-v2.0.json"},
    "race": {"data": "RACE"},
}
_GLUE = [task for task in _DATA if task.startswith("glue:")]
_MASKINGS = {name: {"data.masking": name} for name in ("static", "dynamic")}
_FORMATS = {name: {"data.format": name} for name in published.FORMAT}
_TOKENIZERS = {kind: {"tokenizer.kind": kind} for kind in ("byte-bpe", "char-bpe")}


def _finetuning(task: str, seeds: list[int], **more: Any) -> Stage:
    return {"name": task.removeprefix("glue:"), "config": task, "seeds": seeds} | _DATA[task] | more


def _batch(size: int, steps: int, learning_rate: float) -> dict[str, Any]:
    return {
        "train.batch_size": size,
        "train.steps": steps,
        "optimizer.learning_rate": learning_rate,
    }


def _at_paper_size(arms: dict[str, dict], scores: dict[str, dict], **settings: Any) -> list[Stage]:
    """BERT's recipe but for what the arms change, then the tasks that the paper reports."""
    tasks = next(iter(scores.values()), ["squad:v2", "glue:mnli", "glue:sst2"])
    then = [_finetuning(task, FIVE_SEEDS) for task in tasks if task != "mlm"]
    stage = {"config": "pretrain:bert", "data": "text", "arms": arms, "then": then}
    return [stage | {"published": scores} | settings]


def _from_one_start(arms: dict[str, dict], data: str = "text") -> list[Stage]:
    """A new tiny model first sits on a plateau, so every arm goes on from one that is past it."""
    settings = _batch(16, 1500, 1e-3) | {"data.max_length": 128, "train.eval_every": 250}
    settings["train.start_afresh"] = True  # Or only some arms would keep the optimiser's state.
    tiny = {"config": "pretrain:tiny", "data": "text"}
    stage = {"data": data, "overrides": settings, "arms": arms, "seeds": THREE_SEEDS}
    score = {"score_with": {"data.format": "full-sentences"}}
    return [tiny | {"name": "start", "then": [tiny | stage | score]}]


_FULL_SENTENCES = {"data.format": "full-sentences", "data.masking": "dynamic"}
_GRID = {"optimizer.learning_rate": [1e-5, 2e-5, 3e-5], "train.batch_size": [16, 32]}
# With one copy of each row, every arm but `none` has the control's updates.
_AUGMENTERS = {
    "none": {"augment.method": "none", "augment.copies": 0},
    "control": {"augment.method": "repeat"},
    **{
        method: {"augment.method": method}
        for method in ("aeda", "eda", "unigram", "contextual", "paraphrases", "mixup")
    },
}
_SWEEPS = {
    "augment": [
        {
            "config": "classify",
            "overrides": {"augment.copies": 1},
            "arms": _AUGMENTERS,
            "optional": ["eda", "contextual", "paraphrases"],
            "seeds": [0, 1],
        }
    ],
    "glue": [_finetuning(task, FIVE_SEEDS, grid=_GRID) for task in _GLUE],
    "glue-small": [
        _finetuning(f"glue:{task}", [0], overrides={"train.epochs": 5})
        for task in ("mrpc", "stsb", "rte")
    ],
    # The presets are the paper's recipes (its Table 10), so there is no grid.
    "squad": [_finetuning(task, FIVE_SEEDS) for task in ("squad:v1", "squad:v2")],
    # The paper reports RACE's test set, which `--test DATA/RACE/test` scores.
    "race": [_finetuning("race", FIVE_SEEDS)],
    "masking": _at_paper_size(_MASKINGS, published.MASKING),
    # Static masks first repeat in the eleventh epoch; the paper trains for forty.
    "masking-small": _from_one_start(
        {name: arm | {"train.epochs": 40} for name, arm in _MASKINGS.items()}, data="short-text"
    ),
    "format": _at_paper_size(
        # Two sentences would fill a tenth of a long row. Shorter rows fill a little less well.
        _FORMATS
        | {
            "sentence-pair": _FORMATS["sentence-pair"]
            | {"data.max_length": 128, "train.batch_size": 1024}
        },
        published.FORMAT,
        overrides={"data.masking": "dynamic"},
    ),
    "format-small": _from_one_start(_FORMATS),
    "batch": _at_paper_size(
        {
            "256": _batch(256, 1_000_000, 1e-4),
            "2K": _batch(2048, 125_000, 7e-4),
            "8K": _batch(8192, 31_000, 1e-3),
        },
        published.BATCH,
        overrides=_FULL_SENTENCES | {"optimizer.beta2": 0.98},
    ),
    "batch-small": _from_one_start(
        {
            str(size): _batch(size, 25_600 // size, rate) | {"train.eval_every": 5120 // size}
            for size, rate in ((8, 7e-4), (64, 2e-3), (256, 3e-3))
        }
    ),
    "tokenizer": _at_paper_size(
        _TOKENIZERS | {"byte-bpe": _TOKENIZERS["byte-bpe"] | {"tokenizer.vocab_size": 50_265}},
        {},
        overrides=_FULL_SENTENCES,
    ),
    # Losses over different vocabularies cannot be compared, so a task does it.
    "tokenizer-small": [
        {
            "config": "pretrain:tiny",
            "data": "text",
            "arms": _TOKENIZERS,
            "then": [
                _finetuning(
                    "glue:sst2",
                    THREE_SEEDS,
                    overrides={"train.epochs": 1, "optimizer.learning_rate": 5e-4},
                )
            ],
        }
    ],
}
VARIANTS = tuple(_SWEEPS)


def get_sweep(variant: str) -> list[Stage]:
    return _SWEEPS[variant]
