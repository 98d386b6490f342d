"""The study's arms differ in nothing but what it compares."""

import random
import subprocess
import sys

import pytest

from benchmarks import aeda_study
from tests import support


@pytest.fixture
def run(tmp_path):
    rng = random.Random(0)
    texts = list(dict.fromkeys(support.sentence(rng) for _ in range(260)))
    rows = [f"{int(text.split()[1] in support.WHO[:4])}\t{text}\n" for text in texts]
    (tmp_path / "cr").mkdir()
    (tmp_path / "cr" / "train.txt").write_text("".join(rows[:200]))
    (tmp_path / "cr" / "test.txt").write_text("".join(rows[150:]))
    vectors = [f"{x} {' '.join(str(rng.gauss()) for _ in range(16))}\n" for x in support.WHO]
    (tmp_path / "glove.txt").write_text("".join(vectors))
    return aeda_study.Run("cnn", 120, "cr", 0, "aeda", 3, 6, f"{tmp_path}/glove.txt", str(tmp_path))


def test_every_arm_has_the_same_rows_and_none_is_in_two_splits(run):
    splits = aeda_study.read_splits(run)
    train, dev, test = ({row.texts for row in part} for part in splits)
    assert (len(train), len(dev)) == (108, 12) and not (train & dev or (train | dev) & test)
    assert all(aeda_study.read_splits(run._replace(arm=x)) == splits for x in aeda_study.ARMS)


def test_the_control_has_the_augmented_arms_updates_and_no_marks(run):
    schedules = {arm: run._replace(arm=arm).schedule(108) for arm in aeda_study.ARMS}
    assert schedules == {"none": (24, 4), "control": (96, 4), "eda": (96, 4), "aeda": (96, 4)}
    assert not run._replace(arm="control").augmentation.is_on


@pytest.mark.acceptance
def test_the_study_runs_the_bilstm_without_glove_and_an_encoder(run, torch_folder, tmp_path):
    command = [sys.executable, "-m", "benchmarks.aeda_study", run.data, f"--workdir={tmp_path}/out"]
    command += ["--models", "bilstm", torch_folder, f"--vectors-from={torch_folder}", "--sets=cr"]
    command += ["--sizes=120", "--seeds=0", "--arms", "none", "aeda", "--copies=1", "--epochs=20"]
    printed = subprocess.check_output(command, cwd=support.ROOT, text=True)
    assert f"word vectors come from {torch_folder}" in printed
    rows = support.read_json_lines(tmp_path / "out" / "runs.jsonl")
    assert [(x["model"], x["arm"]) for x in rows] == [
        (model, arm) for model in ("bilstm", str(torch_folder)) for arm in ("none", "aeda")
    ]
    labels = [example.label for example in aeda_study.read_splits(run).test]
    majority = max(map(labels.count, set(labels))) / len(labels)
    two_standard_errors = len(labels) ** -0.5
    assert min(x["accuracy"] for x in rows[:2]) > majority + two_standard_errors


def test_the_cnn_learns_from_a_glove_file(run):
    assert aeda_study.train_network(run, aeda_study.read_splits(run), run.vectors) > 0.95
