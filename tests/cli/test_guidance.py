"""What the command tells someone who is new to it."""

import argparse
import importlib.metadata
import itertools
import json
import shlex
import sys
import types

import pytest

import roberta_jax
from roberta_jax import InputError
from roberta_jax.cli.arguments import build_parser
from roberta_jax.cli.main import main
from roberta_jax.configs import classify
from roberta_jax.configs.meanings import MEANINGS, OWN_KEY
from roberta_jax.progress import Pace, note_compiling
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.dev_set import DevSet
from tests import support
from tests.tasks import samples


def commands(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                yield inner
                yield from commands(inner)


def test_every_command_shows_an_example_that_it_accepts():
    for command in commands(build_parser()):
        example = command.format_help().partition("example:\n")[2].replace("\\\n", " ")
        assert example.strip().startswith(command.prog)
        outer, _, inner = example.partition(" -- ")
        for words in filter(None, [shlex.split(outer)[1:], shlex.split(inner)]):
            if config := getattr(build_parser().parse_args(words), "config", None):
                resolve_settings(config)


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert f"roberta-jax {importlib.metadata.version('roberta-jax')}" in capsys.readouterr().out


def test_presets_and_their_settings_are_listed(capsys):
    assert main(["settings"]) == 0
    assert {"classify", "glue:mrpc"} < {*json.loads(capsys.readouterr().out)["presets"]}
    assert main(["settings", "glue:mrpc", "--config.seed=3"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert (listed["optimizer.learning_rate"], listed["seed"]) == (1e-5, 3)


def test_settings_explains_each_key_when_asked(capsys):
    assert main(["settings", "pretrain:modern-stages", "--meanings"]) == 0
    explained = json.loads(capsys.readouterr().out)
    values = json.loads(json.dumps(roberta_jax.settings("pretrain:modern-stages")))
    assert explained == {key: {"value": x, "meaning": MEANINGS[key]} for key, x in values.items()}
    assert main(["settings", "--meanings"]) == 2


def test_a_key_of_your_own_does_not_borrow_a_meaning():
    config = classify.get_config()
    config.task_class, config.data.temperature = object, 2.0
    explained = roberta_jax.settings(config, meanings=True)
    assert explained["data.temperature"] == {"value": 2.0, "meaning": OWN_KEY}


def test_a_terminal_shows_the_settings_as_a_table(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    assert main(["settings", "classify", "--config.data.sheet=[red]"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert f'data.sheet "[red]" {MEANINGS["data.sheet"]}' in shown
    assert main(["settings", "pretrain:modern-stages"]) == 0
    assert "stages.long.data.max_length=8192\n" in capsys.readouterr().out
    assert main(["settings"]) == 0
    assert "classify" in json.loads(capsys.readouterr().out)["presets"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("optimizer.lr", "optimizer.learning_rate"),
        ("lr", "optimizer.learning_rate"),
        ("optimizer.learning-rate", "optimizer.learning_rate"),
        ("optimizer.eps", "optimizer.epsilon"),
        ("train.epoch", "train.epochs"),
        ("trian.steps", "train.steps"),
        ("optimizer.momentum", None),
        ("data.path", None),
        ("train.gpus", None),
    ],
)
def test_a_key_is_suggested_only_when_it_is_near(typed, meant):
    with pytest.raises(InputError, match=f"Did you mean {meant}" if meant else "settings PRESET"):
        resolve_settings("classify", {typed: 1})


def test_the_time_left_leaves_compiling_out():
    # A step takes two seconds, and the first and third also compile for a minute.
    pace = Pace(100, itertools.accumulate([62, 2, 62, 2]).__next__)
    shown = []
    for step in (1, 2, 3, 4):
        if step in (1, 3):
            note_compiling()
        shown.append(pace.left(step))
    assert shown == ["", "0:03:16 left", "0:03:14 left", "0:03:12 left"]


@pytest.mark.parametrize("text", ["Where is my card?", "word " * 500], ids=["short", "long"])
def test_a_text_in_place_of_a_file_is_told_to_use_a_pipe(text, torch_folder, capsys):
    assert main(["predict", str(torch_folder), text]) == 2
    assert "pipe it in" in capsys.readouterr().err


@pytest.mark.parametrize("highest, is_explained", [(0.9, True), (0.8, False)])
def test_keeping_a_lower_score_is_explained(highest, is_explained, caplog):
    task = types.SimpleNamespace(metric="f1")
    with caplog.at_level("INFO"):
        DevSet(None, task, [], 2).describe_choice({"step": 9, "eval_f1": 0.8}, {"f1": highest}, 9)
    assert ("An earlier step had 0.9000" in caplog.text) == is_explained


def test_a_run_says_what_it_does_and_ends_with_commands_that_work(torch_folder, tmp_path, capsys):
    data = support.write_json_lines(tmp_path / "a.jsonl", samples.rows("classes", 24))
    run, keys = tmp_path / "my run; $(x)", {"train.steps": 2, "data.max_length": 64}
    words = ["--config=classify", f"--data={data}", f"--init={torch_folder}", f"--workdir={run}"]
    assert main(["finetune", *words, *support.flags(support.EXACT | keys)]) == 0
    told, _, advice = capsys.readouterr().err.partition("Next:\n")
    for said in ("Loading", "on 1 cpu device. A device takes", "Compiling the", "Kept step 2,"):
        assert said in told
    filled = {"FILE": data, "DIR": tmp_path / "export", "answers.csv": tmp_path / "answers.csv"}
    for line in advice.splitlines():
        assert main([str(filled.get(word, word)) for word in shlex.split(line)[1:]]) == 0
    assert all(path.exists() for path in filled.values())
