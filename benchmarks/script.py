"""Start and end a study as the command line does."""

import argparse
from collections.abc import Callable

from roberta_jax.cli import process
from roberta_jax.cli.main import exit_status


def run(parser: argparse.ArgumentParser, study: Callable[[argparse.Namespace], None]) -> None:
    given = parser.parse_args()
    process.set_up_script()
    process.stop_on_sigterm()
    process.leave(exit_status(lambda: study(given)))
