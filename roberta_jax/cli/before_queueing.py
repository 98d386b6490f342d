"""The mistakes in a launched command that show before any machine is rented."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from roberta_jax.errors import InputError, NotInstalled

if TYPE_CHECKING:
    from roberta_jax.runs.settings import Settings


def check_command(command: list[str], devices: int | None, shares_disk: bool) -> None:
    """Refuse now what the command would refuse only after its wait in a queue."""
    from roberta_jax.cli.arguments import TAKES_OVERRIDES, build_parser, split_overrides
    from roberta_jax.launch.command import require_command
    from roberta_jax.text.readers.files import codec_name

    require_command(command)
    words, overrides = split_overrides(command)
    given = vars(build_parser().parse_args(words))
    if overrides and given["command"] not in TAKES_OVERRIDES:
        raise InputError(f"`{given['command']}` takes no --config.KEY settings; see its --help.")
    if "encoding" in given:
        codec_name(given["encoding"])
    with contextlib.redirect_stdout(sys.stderr):  # A config file may print.
        settings = _checked_settings(given, overrides)
        if given["command"] == "sweep" and not shares_disk:
            _check_sweep_travels(given["spec"])
    if settings is None:
        return
    for own in _stages(settings).values():
        fsdp, tensor = own.mesh.fsdp, own.mesh.tensor
        if devices and "topology" not in given and devices % (fsdp * tensor):
            raise InputError(
                f"mesh.fsdp x mesh.tensor is {fsdp} x {tensor}, which does not divide the job's "
                f"number of devices, {devices}."
            )
    if shares_disk and given["command"] == "prepare" and not os.path.exists(given["out"]):
        _refuse_strays(given["text"])
    if shares_disk and given["command"] in ("pretrain", "finetune"):
        _check_new_run(given, settings)
    if given["command"] == "pretrain":
        _check_pretraining(given, settings)
        if shares_disk:
            _check_corpora(given, settings)


def _stages(settings: "Settings") -> dict[str, "Settings"]:
    """A config that lists none is one stage."""
    from roberta_jax.runs.stage_settings import stage_settings

    return stage_settings(settings) or {"": settings}


def _check_sweep_travels(spec: str) -> None:
    """Only the sweep's own file is copied to a pod."""
    from roberta_jax.experiments.sweep_spec import planned_runs
    from roberta_jax.runs.config import names_file

    for config in (run.stage.config for run in planned_runs(spec)):
        if isinstance(config, str | os.PathLike) and names_file(os.fspath(config)):
            raise InputError(f"The pod would lack {config}. Make that config in the sweep's file.")


def _checked_settings(given: dict[str, Any], overrides: dict[str, Any]) -> "Settings | None":
    """None for a command that has no settings, or takes them from its sweep."""
    from roberta_jax.experiments.sweep_spec import planned_runs
    from roberta_jax.runs.config import resolve_settings, task_option
    from roberta_jax.runs.configured import check_settings

    name = given["command"]
    if name in ("evaluate", "predict"):
        return _inference_settings(given, overrides)
    if "task" in given:
        task_option(given["task"])
    if name == "export":
        from roberta_jax.workflows.export import check_scoring_options

        check_scoring_options("int8" in given, given.get("data"), overrides)
    if name == "sweep":
        planned_runs(given["spec"])
    if name not in ("pretrain", "finetune", "prepare", "check", "plan"):
        return None
    settings = resolve_settings(given.get("config", "pretrain:base"), overrides)
    meant = "pretrain" if settings.is_pretraining else "finetune"
    if name in ("pretrain", "finetune") and name != meant:
        raise InputError(f"{given['config']} is a config for `{meant}`, not for `{name}`.")
    with contextlib.suppress(NotInstalled):  # The job may have another environment.
        for own in _stages(settings).values():
            check_settings(own)
    return settings


def _inference_settings(given: dict[str, Any], overrides: dict[str, Any]) -> "Settings":
    """Without `--task`, only the model knows its task, so the keys have to suit some task."""
    from roberta_jax.inference.settings import with_inference_overrides
    from roberta_jax.runs.config import preset_names, resolve_settings, task_option

    tasks = (
        [task_option(given["task"])] if "task" in given else map(resolve_settings, preset_names())
    )
    likeliest = max(tasks, key=lambda task: sum(key in task for key in overrides))
    # A config file's mesh is that of its training.
    return with_inference_overrides(
        likeliest.derived({"mesh.fsdp": 1, "mesh.tensor": 1}), overrides
    )


def _check_new_run(given: dict[str, Any], settings: "Settings") -> None:
    """A run that has begun may keep what a new one is refused."""
    from roberta_jax.checkpoints.locate import stored_run
    from roberta_jax.corpus.mixture import paths_of
    from roberta_jax.runs.resolution import check_warmup
    from roberta_jax.storage import in_bucket

    if in_bucket(given["workdir"]) or stored_run(given["workdir"]):
        return
    for own in _stages(settings).values():
        check_warmup(own)
    if settings.is_pretraining:
        # A model's own text is read as it was when the model trained on it.
        entries = [*given.get("dev", ()), *(() if "init" in given else given["data"])]
        _refuse_strays(paths_of(entries))


def _refuse_strays(paths: Iterable[str]) -> None:
    from roberta_jax.corpus.sources import RawText, StrayFiles
    from roberta_jax.storage import in_bucket

    for path in itertools.filterfalse(in_bucket, paths):
        try:
            RawText((path,)).files()
        except StrayFiles:
            raise
        except InputError:
            pass  # A prepared corpus, or something missing, which the launcher reports.


def _check_pretraining(given: dict[str, Any], settings: "Settings") -> None:
    from roberta_jax.runs.overrides import refuse_keys
    from roberta_jax.runs.pretraining import TOKENIZER_KEYS
    from roberta_jax.runs.pretraining_model import new_architecture
    from roberta_jax.runs.stages import check_models, checked_entries

    stages = _stages(settings)
    checked_entries(stages, tuple(given["data"]))
    if "init" in given or "tokenizer" in given:
        refuse_keys(filter(settings.is_set, TOKENIZER_KEYS), "a run that is given its tokenizer")
    if "init" not in given:
        if settings["tokenizer.add"]:
            refuse_keys(["tokenizer.add"], "a run without --init")
        check_models(stages, new_architecture(next(iter(stages.values())), vocab_size=1))


def _check_corpora(given: dict[str, Any], settings: "Settings") -> None:
    """Only on this machine's disks: a bucket or the hub may be within the job's reach alone."""
    from roberta_jax.checkpoints.locate import is_stored, open_tokenizer, stored_run
    from roberta_jax.corpus.mixture import paths_of
    from roberta_jax.corpus.prepared import PreparedCorpus
    from roberta_jax.runs.pretraining import masked_lm_task
    from roberta_jax.runs.pretraining_data import prepared_reading
    from roberta_jax.storage import as_path, in_bucket
    from roberta_jax.tasks.mlm.corpora import check_apart_from_run, check_tokenizer

    model, workdir = given.get("tokenizer") or given.get("init"), as_path(given["workdir"])
    if any(map(in_bucket, [*paths_of(given["data"]), workdir, model or ""])):
        return
    sources = masked_lm_task(settings).reader.open(given["data"], "utf-8").values()
    prepared_reading(settings, sources)
    check_apart_from_run(sources, workdir)
    corpora = [source for source in sources if isinstance(source, PreparedCorpus)]
    for corpus in corpora:
        corpus.check_whole()
    # A run that has begun may go on with its own copy, and added words make another tokenizer.
    if corpora and not (stored_run(workdir) or settings["tokenizer.add"]):
        name = model or str(corpora[0].folder)
        if is_stored(name):
            tokenizer = open_tokenizer(name)
            for corpus in corpora:
                check_tokenizer(corpus, tokenizer)
