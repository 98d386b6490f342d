"""The commands and their flags. Each flag is named as the workflow's argument."""

import argparse
from collections.abc import Sequence
from typing import Any

from roberta_jax.cli import launch
from roberta_jax.cli.examples import example
from roberta_jax.configs import sweeps
from roberta_jax.errors import InputError
from roberta_jax.text.augment.methods import TEXT_METHODS
from roberta_jax.versions import installed_version

OVERRIDE_PREFIX = "--config."
TAKES_OVERRIDES = (
    *("demo", "prepare", "pretrain", "finetune", "evaluate", "predict", "search"),
    *("check", "plan", "sweep", "submission", "settings", "inspect", "audit", "export"),
)

_MODEL = "a run folder (RUN@STEP for one step), a Hugging Face folder or a hub name"
_MODELS = f"{_MODEL}; several, joined by commas, are an ensemble"
_TEXT = "text, CSV, TSV, JSON Lines or Parquet files, folders, globs, or tfds:NAME"
_WORKDIR = "the run's own folder, for its checkpoints and metrics"
_SHEET = ".csv, .tsv, .xlsx, .jsonl or .parquet"
_TASK = "a preset, or the FILE.py of your own task (default: the model's)"
_OVERRIDES = (
    "--config.KEY=VALUE changes a setting. `roberta-jax settings PRESET` lists and\n"
    "explains the keys, as docs/configuration.md does.\n\n"
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="roberta-jax",
        description="Train a RoBERTa encoder on JAX.",
        epilog="`roberta-jax COMMAND --help` gives a command's flags and an example.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--version", action=_Version, nargs=0, help="print the version", default=argparse.SUPPRESS
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, reads_files: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=(_OVERRIDES if name in TAKES_OVERRIDES else "") + example(name),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            # A flag that is not given takes the Python function's default.
            argument_default=argparse.SUPPRESS,
        )
        if reads_files:
            added.add_argument("--encoding", help="of the input files (default: utf-8)")
        return added

    demo = command("demo", "Pretrain a tiny model on Python's own documentation.", False)
    demo.add_argument("--workdir", metavar="DIR", help="keep the text and the run here")

    tokenizer = command("tokenizer", "Train a tokenizer on a sample of a text.")
    tokenizer.add_argument("text", nargs="+", metavar="[NAME=]TEXT", help=_TEXT)
    tokenizer.add_argument("--out", required=True, metavar="DIR", help="for the tokenizer's files")
    tokenizer.add_argument(
        "--kind",
        choices=("byte-bpe", "char-bpe", "sentencepiece", "wordpiece"),
        help="default: byte-bpe",
    )
    tokenizer.add_argument("--vocab-size", type=int, metavar="N", help="default: 50265")
    tokenizer.add_argument("--sample-characters", type=int, metavar="N", help="default: 100000000")
    tokenizer.add_argument("--seed", type=int, help="of the sample")
    tokenizer.add_argument(
        "--weights", metavar="A,B", help="each source's share of the sample (default: by size)"
    )
    tokenizer.add_argument(
        "--mix-power", type=float, metavar="P", help="or by its size to this power, such as 0.3"
    )
    tokenizer.add_argument(
        "--skip-damaged", action="store_true", help="pass over damaged records, and count them"
    )
    _add_text_columns(tokenizer)

    prepare = command(
        "prepare", "Tokenize a corpus once, on one host or many; the same command resumes."
    )
    prepare.add_argument("text", nargs="+", metavar="TEXT", help=_TEXT)
    prepare.add_argument("--tokenizer", required=True, help="a tokenizer folder, or a model")
    prepare.add_argument("--out", required=True, metavar="DIR", help="for the corpus")
    prepare.add_argument("--show", type=int, metavar="N", help="print N decoded, masked rows")

    pretrain = command("pretrain", "Train a masked language model; the same command resumes.")
    _add_config(pretrain, "pretrain:tiny, :modern-tiny, :base or :continue")
    named: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "[NAME=]PATH"}
    pretrain.add_argument("--data", required=True, **named, help=f"prepared corpora, or {_TEXT}")
    pretrain.add_argument("--dev", **named, help="more texts to score, each on its own")
    pretrain.add_argument("--workdir", required=True, metavar="DIR", help=_WORKDIR)
    pretrain.add_argument(
        "--tokenizer", help="a tokenizer folder or a model (default: that of --init, or train one)"
    )
    pretrain.add_argument("--init", metavar="MODEL", help=f"start from {_MODEL}")

    inspect = command("inspect", "Show how a file would be read, without a model.")
    _add_config(inspect, "classify, tag, embed, rerank, squad:v1, race or glue:mrpc")
    inspect.add_argument("--data", required=True, help="a file, a task's folder, or tfds:NAME")
    inspect.add_argument("--init", metavar="MODEL", help="also show its tokens and targets")

    audit = command("audit", "Find a sheet's wrong labels, and the score to expect from it.")
    audit.add_argument("--data", required=True, metavar="FILE", help="as for `classify`")
    audit.add_argument("--init", required=True, metavar="MODEL", help=f"for vectors: {_MODEL}")
    audit.add_argument("--out", required=True, metavar="DIR", help="for the report and its sheets")

    finetune = command("finetune", "Train a task's head and the encoder; the same command resumes.")
    _add_config(finetune, "classify, tag, embed, rerank, squad:v1, race or glue:mrpc")
    finetune.add_argument("--data", required=True, help="a file, a task's folder, or tfds:NAME")
    finetune.add_argument("--dev", help="default: the folder's dev set, or a part of --data")
    finetune.add_argument("--init", required=True, metavar="MODEL", help=_MODEL)
    finetune.add_argument("--workdir", required=True, metavar="DIR", help=_WORKDIR)

    evaluate = command("evaluate", "Score a model on a data set.")
    evaluate.add_argument("model", metavar="MODEL", help=_MODELS)
    evaluate.add_argument(
        "--data",
        required=True,
        nargs="+",
        action="extend",
        metavar="PATH",
        help="as for the training command",
    )
    evaluate.add_argument("--task", help=f"mlm, {_TASK}")
    evaluate.add_argument("--split", metavar="NAME", help="default: the dev or held-out part")
    evaluate.add_argument(
        "--predictions", metavar="FILE", help=f"also write every prediction: {_SHEET}"
    )
    evaluate.add_argument(
        "--precision",
        type=float,
        metavar="SHARE",
        help="find the score from which so many answers are right (default: 0.95)",
    )

    evaluate.add_argument("--corpus", metavar="FILE", help="search these texts for each pair")
    _add_reranking(evaluate)

    search = command("search", "Find the best texts of a corpus for each query.")
    search.add_argument("model", metavar="MODEL", help=_MODELS)
    search.add_argument(
        "queries", nargs="?", default="-", metavar="QUERIES", help="default: standard input"
    )
    search.add_argument(
        "--corpus", required=True, metavar="FILE", help="a table, lines of text or a BEIR folder"
    )
    search.add_argument("--top", type=int, metavar="N", help="texts for each query (default: 10)")
    search.add_argument("--out", metavar="FILE", help=f"a row for each text found: {_SHEET}")
    _add_reranking(search)

    predict = command("predict", "Print one JSON line for each input, or write a sheet.")
    predict.add_argument("model", metavar="MODEL", help=_MODELS)
    predict.add_argument("--task", help=_TASK)
    predict.add_argument("--out", metavar="FILE", help=f"the inputs with their answers: {_SHEET}")
    predict.add_argument(
        "inputs", nargs="?", default="-", metavar="FILE", help="default: standard input"
    )

    for answering in (evaluate, search, predict):
        answering.add_argument("--int8", action="store_true", help="use an export's int8 file")

    export = command("export", "Write a Hugging Face folder, if you wish with ONNX files.")
    export.add_argument("model", metavar="MODEL", help=_MODEL)
    export.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    export.add_argument("--task", help="embed, rerank, or the FILE.py of your own head")
    export.add_argument("--onnx", action="store_true", help="also write onnx/model.onnx")
    export.add_argument(
        "--int8", action="store_true", help="and an int8 file, if it scores about as well"
    )
    export.add_argument(
        "--data", metavar="PATH", help="labelled examples to score int8 on (default: the dev set)"
    )

    augment = command("augment", "Print a file with augmented copies or paraphrases of its rows.")
    augment.add_argument("file", metavar="FILE", help="CSV, TSV, .xlsx, JSON Lines or text lines")
    augment.add_argument(
        "--method", choices=(*TEXT_METHODS, "back-translation"), help="default: aeda"
    )
    augment.add_argument(
        "--alpha", type=float, help="the share of words to change (eda: 0.1, unigram: 0.2)"
    )
    ways = ("THERE", "BACK")
    augment.add_argument("--translators", nargs=2, metavar=ways, help="back-translation's models")
    augment.add_argument("--prompts", nargs=2, metavar=ways, help="for translators that need one")
    augment.add_argument(
        "--copies", type=int, metavar="N", help="beside each original (default: 1)"
    )
    augment.add_argument("--seed", type=int, help="of the random changes")
    augment.add_argument("--out", metavar="FILE", help="default: standard output")
    _add_text_columns(augment)
    augment.add_argument("--sheet", metavar="NAME", help="of a workbook that has several")
    augment.add_argument("--header", action="store_true", help="with columns given by position")

    settings = command("settings", "List the presets, or one's keys, values and meanings.", False)
    settings.add_argument(
        "config", nargs="?", default=None, metavar="PRESET", help="or FILE.py[:VARIANT]"
    )
    settings.add_argument(
        "--meanings",
        action="store_true",
        help="add meanings to the JSON (a terminal shows a table)",
    )

    plan = command("plan", "Compile a train step; report its memory and estimate its hours.")
    _add_config(plan, "pretrain:base")
    plan.add_argument(
        "--topology", help="absent GPUs or TPUs, as in h100:8 or v5e:16x16 (default: local devices)"
    )
    plan.add_argument("--data", metavar="PATH", help="a fine-tuning run's examples, to count them")
    plan.add_argument("--init", metavar="MODEL", help="takes the size from it (default: base)")

    check = command("check", "Try the devices and time a train step, without any data.", False)
    check.add_argument("--config", help="default: pretrain:base, or on a CPU pretrain:tiny")
    check.add_argument(
        "--workdir", metavar="DIR", help="try a checkpoint here (default: a temporary folder)"
    )

    sweep = command("sweep", "Train a grid of settings and seeds; the same command resumes.")
    sweep.add_argument("spec", metavar="SPEC", help=f"{', '.join(sweeps.VARIANTS)}, or FILE.py")
    sweep.add_argument(
        "--data", required=True, metavar="PATH", help="the sweep's file, or its data's folder"
    )
    sweep.add_argument("--test", metavar="FILE", help="score each fine-tuned run on this file")
    sweep.add_argument("--workdir", required=True, metavar="DIR", help="the folder for its runs")
    sweep.add_argument("--init", metavar="MODEL", help=f"start from {_MODEL}")
    sweep.add_argument(
        "--checkpoints", metavar="A,B", help="start from each of these steps of --init, or `all`"
    )
    sweep.add_argument(
        "--shard", metavar="I/N", help="take the Ith of N shares of the runs (from 0)"
    )

    report = command("report", "Write a table and plots of finished or running runs.", False)
    report.add_argument("runs", nargs="+", metavar="DIR", help="runs, or folders that hold them")
    report.add_argument("--out", metavar="DIR", help="default: report")

    submission = command("submission", "Write the zip file for GLUE's leaderboard.")
    submission.add_argument(
        "models", nargs="+", action=_ByTask, metavar="TASK=MODEL", help=f"each of nine: {_MODELS}"
    )
    submission.add_argument("--data", required=True, help="the tasks' parent folder, or tfds:glue")
    submission.add_argument("--out", required=True, metavar="FILE", help="the zip file")

    summary = "Run a command on a Cloud TPU pod or a Slurm cluster."
    launch.add_arguments(command("launch", summary, False))
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        versions = (
            f"{x} {installed_version(x) or '(not installed)'}" for x in ("roberta-jax", "jax")
        )
        print(", ".join(versions))
        parser.exit()


class _ByTask(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        models = dict(value.partition("=")[::2] for value in values)
        if len(models) < len(values):
            parser.error("a task is named twice; write an ensemble as TASK=A,B")
        setattr(namespace, self.dest, models)


def _add_config(command: argparse.ArgumentParser, examples: str) -> None:
    command.add_argument(
        "--config", required=True, help=f"a preset such as {examples}, or FILE.py[:VARIANT]"
    )


def _add_reranking(command: argparse.ArgumentParser) -> None:
    command.add_argument("--rerank", metavar="MODEL", help="order the best texts again with this")
    command.add_argument(
        "--candidates", type=int, metavar="N", help="how many are reranked (default: 50)"
    )


def _add_text_columns(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--text-columns",
        type=lambda names: names.split(","),
        metavar="A,B",
        help="a table's columns, by name or by position from 0 (default: text)",
    )


def split_overrides(words: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Take out `--config.KEY=VALUE` and `--config.KEY VALUE`."""
    rest, overrides = [], {}
    remaining = iter(words)
    for word in remaining:
        if not word.startswith(OVERRIDE_PREFIX):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix(OVERRIDE_PREFIX).partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise InputError(f"{word} needs a value, as in {word}=VALUE.")
        overrides[key] = value
    return rest, overrides
