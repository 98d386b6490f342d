"""A disk that is full, or a folder that is not ours, fails clearly and damages nothing."""

import contextlib
import resource
import shutil

import pytest

import roberta_jax
from roberta_jax.cli.main import main
from roberta_jax.storage import as_path, locked
from tests import support


@contextlib.contextmanager
def files_limited_to(size):
    """Writing past it fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def command(capsys):
    def run(*words):
        capsys.readouterr()
        return main([*map(str, words)]), capsys.readouterr().err

    return run


@pytest.fixture
def pretrain(command, prepared):
    settings = support.SMALL | {"train.steps": 12, "train.checkpoint_every": 6}
    words = ("pretrain", "--config=pretrain:tiny", "--data", prepared, *support.flags(settings))
    return lambda workdir: command(*words, "--workdir", workdir)


# JAX's compilation cache is on the same disk, and Orbax abandons a failed save's other writes.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore:Error writing persistent compilation cache")
@pytest.mark.parametrize(("size", "place"), [(200, "metrics.jsonl"), (20_000, "checkpoints/12")])
def test_a_run_on_a_full_disk_stops_and_later_resumes(pretrain, trained_run, tmp_path, size, place):
    # At the same depth, so that its way to the corpus need not be written again.
    run = shutil.copytree(trained_run, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(run / "checkpoints" / "12")
    kept = support.contents(run / "checkpoints" / "6")
    with files_limited_to(size):
        status, message = pretrain(run)
    assert status == 1 and str(run / place) in message and "File too large" in message
    assert support.contents(run / "checkpoints" / "6") == kept
    assert pretrain(run)[0] == 0
    assert (support.weights(run) == support.weights(trained_run)).all()
    assert support.timeless_log(run) == support.timeless_log(trained_run)


def test_export_and_prepare_can_be_repeated_after_a_full_disk(
    command, trained_run, text_file, prepared, tmp_path
):
    for words in (("export", trained_run), ("prepare", text_file, "--tokenizer", prepared)):
        out = tmp_path / words[0]
        with files_limited_to(12_000):
            status, message = command(*words, "--out", out)
        assert status == 1 and str(out) in message and "File too large" in message
        assert command(*words, "--out", out)[0] == 0
    assert support.contents(tmp_path / "prepare") == support.contents(prepared)
    assert (support.weights(tmp_path / "export") == support.weights(trained_run)).all()


def test_a_failed_export_clears_only_its_own_folder(command, trained_run, tmp_path):
    (tmp_path / "model1").mkdir()
    (tmp_path / "model1" / "mine.txt").write_text("mine")
    with files_limited_to(12_000):
        assert command("export", trained_run, "--out", tmp_path / "model[1]")[0] == 1
    assert set(support.contents(tmp_path)) == {"model1/mine.txt"}


def test_a_workdir_that_cannot_be_made(pretrain, tmp_path):
    (tmp_path / "file").write_text("mine")
    status, message = pretrain(tmp_path / "file" / "run")
    assert status == 2 and str(tmp_path / "file") in message
    assert (tmp_path / "file").read_text() == "mine"


def test_an_export_under_a_file_is_refused_before_the_model_is_opened(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(roberta_jax.InputError, match="is a file, so it cannot hold"):
        roberta_jax.export(tmp_path / "no-model", tmp_path / "file" / "export")


def test_two_preparations_cannot_share_a_folder(text_file, prepared, tmp_path):
    with locked(as_path(tmp_path)), pytest.raises(roberta_jax.InputError, match="Another run"):
        roberta_jax.prepare(text_file, prepared, tmp_path)
    assert set(support.contents(tmp_path)) == {".lock"}
