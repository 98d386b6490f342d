"""interface.txt lists what users' programs may rely on. Names are added, and never removed."""

import argparse
import dataclasses
import inspect
import pathlib

import roberta_jax
from roberta_jax import extend
from roberta_jax.cli.arguments import build_parser
from roberta_jax.configs import sweeps
from roberta_jax.experiments.sweep_spec import Stage
from roberta_jax.inference.model import Model
from roberta_jax.runs.config import preset_names, resolve_settings


def python_names():
    yield from (("extend", name) for name in extend.__all__)
    public = {name: getattr(roberta_jax, name) for name in roberta_jax.__all__}
    public |= {f"Model.{name}": x for name, x in vars(Model).items() if not name.startswith("_")}
    for name, value in public.items():
        yield "python", name
        if inspect.isfunction(value):
            for place, parameter in enumerate(inspect.signature(value).parameters.values()):
                position = "" if parameter.kind == parameter.KEYWORD_ONLY else f"{place}:"
                yield f"python {name}", f"{position}{parameter.replace(annotation=parameter.empty)}"


def flags(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield parser.prog, name
                yield from flags(inner)
        else:
            names = action.option_strings or [action.dest.upper()]
            yield from ((parser.prog, name) for name in names)
            yield from ((f"{parser.prog} {names[0]}", choice) for choice in action.choices or ())


def settings():
    for name in preset_names():
        yield "preset", name
        yield from (
            (f"config {name.partition(':')[0]}", key) for key in resolve_settings(name).values
        )
    yield from (("sweep", name) for name in sweeps.VARIANTS)
    yield from (("sweep stage", field.name) for field in dataclasses.fields(Stage))


def interface():
    return {*python_names(), *flags(build_parser()), *settings()}


def test_the_interface_is_the_promised_one():
    promised = set()
    for line in pathlib.Path(__file__).with_name("interface.txt").read_text().splitlines():
        owner, _, names = line.partition(" | ")
        promised |= {(owner, name) for name in names.split()}
    assert not promised - interface(), "Users' programs rely on these."
    assert not interface() - promised, "Add these to interface.txt; they then stay for good."
