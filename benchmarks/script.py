"""Start and end a study that trains as the command line does."""

import argparse
from collections.abc import Callable

from roberta_jax.cli import process
from roberta_jax.cli.main import MISTAKE, PREEMPTED
from roberta_jax.errors import InputError, Preempted


def run(parser: argparse.ArgumentParser, study: Callable[[argparse.Namespace], None]) -> None:
    given = parser.parse_args()
    process.set_up_script()
    try:
        study(given)
    except InputError as error:
        parser.exit(MISTAKE, f"error: {error}\n")
    except Preempted as stop:
        parser.exit(PREEMPTED, f"{stop}\n")
