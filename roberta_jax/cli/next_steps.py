"""What a user may want to run once a command has trained something."""

import shlex
from collections.abc import Mapping
from typing import Any

from roberta_jax.checkpoints.run_folder import RunFolder
from roberta_jax.storage import as_path


def next_steps(command: str, given: Mapping[str, Any]) -> str:
    """`given` has the command's arguments. Words in capitals are for the user to fill in."""
    run = _quoted(given["workdir"])
    if command == "sweep":
        commands = [f"report {run} --out report"]
    elif command == "pretrain":
        commands = [
            f"finetune --config classify --data FILE.csv --init {run} --workdir DIR",
            f"export {run} --out DIR",
        ]
    else:
        config = RunFolder(as_path(given["workdir"])).read().config
        model = f"{run} --task {_quoted(given['config'])}" if "task_class" in config else run
        commands = [
            f"evaluate {model} --data FILE",
            f"predict {model} FILE --out answers.csv",
            f"export {model} --out DIR",
        ]
        if config["task"] == "embed" and model == run:
            commands.insert(2, f"search {run} QUERIES --corpus FILE")
        elif config["task"] == "rerank" and model == run:
            commands[:2] = [
                f"evaluate EMBEDDER --rerank {run} --data FILE",
                f"search EMBEDDER QUERIES --corpus FILE --rerank {run}",
            ]
    return "\n".join(["Next:", *(f"  roberta-jax {words}" for words in commands)])


def _quoted(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
