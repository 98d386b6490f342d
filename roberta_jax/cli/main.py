"""`roberta-jax`: results go to stdout as JSON, everything else to stderr."""

import contextlib
import json
import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TextIO

import roberta_jax
from roberta_jax.cli import launch, process
from roberta_jax.cli.arguments import TAKES_OVERRIDES, build_parser, split_overrides
from roberta_jax.errors import InputError, Preempted, RunError

logger = logging.getLogger(__name__)

FAILED, MISTAKE, PREEMPTED, INTERRUPTED, PIPE_CLOSED = 1, 2, 75, 130, 141
_TRAINING = ("demo", "pretrain", "finetune", "sweep")
_COMPUTING = (*_TRAINING, "evaluate", "predict", "search", "submission", "check", "audit")
_TABLES = ("per_class", "calibration")


def run() -> NoReturn:
    words = sys.argv[1:]
    process.set_up_process()
    if words and words[0] in (*_TRAINING, "prepare"):
        process.stop_on_sigterm()
    if words[:1] == ["prepare"]:  # Its hosts need no accelerators, and may differ in them.
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
    try:
        with process.stdout_for_results():
            status = main(words, owns_process=True)
    except Exception:
        traceback.print_exc()
        status = FAILED
    process.leave(status)


def main(words: Sequence[str], owns_process: bool = False) -> int:
    process.set_up_logging()
    return exit_status(lambda: _dispatch(list(words), owns_process))


def exit_status(work: Callable[[], int | None]) -> int:
    """Turns the expected ways of ending early into a message and a status."""
    try:
        return work() or 0
    except Preempted as stop:
        logger.warning(stop)
        return PREEMPTED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # As in `predict | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (InputError, RunError, OSError) as error:
        logger.error(error)
        is_mistake = isinstance(
            error, InputError | PermissionError | NotADirectoryError | FileExistsError
        )
        return MISTAKE if is_mistake else FAILED


def _dispatch(words: list[str], owns_process: bool) -> int:
    parser = build_parser()
    if words[:1] == ["launch"]:
        cut = words.index("--") if "--" in words else len(words)
        arguments, inner = parser.parse_args(words[:cut]), words[cut + 1 :]
        return launch.run(arguments, inner)
    words, overrides = split_overrides(words)
    known, unknown = parser.parse_known_args(words)
    given = vars(known)
    command = given.pop("command")
    if unknown:
        problem = f"`{command}` does not take {' '.join(unknown)}; see its --help."
        hint = "Settings are written like --config.train.steps=100."
        raise InputError(f"{problem} {hint}" if command in TAKES_OVERRIDES else problem)
    if command in TAKES_OVERRIDES:
        given["overrides"] = overrides
    elif overrides:
        raise InputError(f"`{command}` takes no --config.KEY settings; see its --help.")
    stdout = sys.stdout
    # Libraries and config files print too. `augment` alone writes its own result.
    with contextlib.redirect_stdout(stdout if command == "augment" else sys.stderr):
        with process.importing() if owns_process else contextlib.nullcontext():
            workflow = _workflow(command, given, owns_process)
        is_watched = stdout.isatty() and sys.stderr.isatty()
        if command == "settings" and given["config"] and is_watched:
            from roberta_jax.cli.settings_table import show_settings

            show_settings(workflow(**given | {"meanings": True}), stdout)
            return 0
        result = workflow(**given)
        if command in ("evaluate", "finetune") and is_watched:
            # These would fill the screen, and `evaluate` shows them as tables.
            result = {key: x for key, x in result.items() if not key.endswith(_TABLES)}
        is_for_reading = stdout.isatty() or "show" in given or command == "settings"
        _print(result, stdout, 2 if is_for_reading else None)
        if command in _TRAINING and command != "demo" and process.speaks_for_the_job():
            from roberta_jax.cli.next_steps import next_steps

            logger.info(next_steps(command, given))
    stdout.flush()
    return FAILED if command == "check" and not result["passed"] else 0


def _workflow(command: str, given: dict[str, Any], owns_process: bool) -> Callable[..., Any]:
    if owns_process and command in _COMPUTING:
        process.tune_for_cpu()
    if command in (*_COMPUTING, "export", "plan") or (command == "inspect" and "init" in given):
        process.set_up_jax(given.get("workdir", ""))
    return getattr(roberta_jax, "train_tokenizer" if command == "tokenizer" else command)


def _print(result: Any, file: TextIO, indent: int | None) -> None:
    if isinstance(result, Iterator):
        for item in result:
            _print(item, file, indent=None)
    elif result is not None and process.speaks_for_the_job():
        print(
            json.dumps(result, ensure_ascii=False, indent=indent, default=str),
            file=file,
            flush=True,
        )
