"""What a dry run of the whole command line refuses, and what it must let through."""

import os
import shutil
from pathlib import Path

import pytest

from roberta_jax.cli.main import main
from roberta_jax.storage import as_path
from roberta_jax.text.tokenizers.training import train_tokenizer

SLURM = "slurm --nodes=1 --gpus-per-node=4 --time=60"
TPU = "tpu pod --zone=z --type=v4-8"
PRETRAIN = "pretrain --config=pretrain:tiny --workdir=run --data"
IN_A_BUCKET = "pretrain --config=pretrain:tiny --workdir=gs://b/run --data gs://b/1"
IN_STAGES = f"{IN_A_BUCKET} --config=pretrain:modern-stages"
FINETUNE = "finetune --config=classify --workdir=run --data=texts/a.txt"


@pytest.fixture
def dry_run(capsys):
    for folder in ("texts", "empty", "models/one", "begun"):
        Path(folder).mkdir(parents=True)
    for file in ("texts/a.txt", "texts/b.txt", "models/one/config.json", "begun/run.json"):
        Path(file).write_text("{}")

    def run(launcher, command):
        status = main(f"launch {launcher} --dry-run -- {command}".split())
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("launcher", "command", "message"),
    [
        (SLURM, f"{PRETRAIN} texts/a.txt texts/b.txt --config.data.weights=1,2,3", "each of the"),
        (TPU, f"{IN_A_BUCKET} gs://b/2 --config.data.weights=1,2,3", "each of the"),
        (TPU, f"{IN_A_BUCKET} --config.mesh.fsdp=8", "number of devices, 4"),
        (SLURM, "check --config.mesh.tensor=3", "number of devices, 4"),
        (SLURM, "evaluate models/one --data=texts --config.mesh.fsdp=3", "number of devices, 4"),
        (SLURM, "evaluate models/one --data=texts --config.data.max_lenght=3", "max_length"),
        (SLURM, "predict models/one texts/a.txt --config.train.precision=float8", "precision"),
        (SLURM, f"{PRETRAIN} texts --encoding=nope", "not an encoding"),
        (TPU, f"{IN_A_BUCKET} --config=pretrain:continue", "give --init"),
        (TPU, f"{IN_A_BUCKET} --config=classify", "a config for `finetune`"),
        (TPU, f"{IN_A_BUCKET} --config.data.max_length=600", "at most 512"),
        (TPU, f"{IN_A_BUCKET} --config.data.format=typo", "data.format"),
        (TPU, f"{IN_A_BUCKET} --config.tokenizer.add=gs://b/words", "without --init"),
        (TPU, f"{IN_A_BUCKET} --tokenizer=t --config.tokenizer.vocab_size=999", "no effect"),
        (TPU, "evaluate gs://b/run --data gs://b/1 --task=typo", "no preset 'typo'"),
        (SLURM, "prepare texts --tokenizer=a/b --out=c --config.data.typo=1", "Unknown config key"),
        (SLURM, "export models/one --out=c --config.seed=1", "seed has no effect"),
        (SLURM, "tokenizer texts --out=c --config.seed=1", "takes no --config.KEY"),
        (TPU, "prepare texts --tokenizer=gs://b/t --out=gs://b/c", "in place of texts:"),
        (TPU, "prepare gs://b/1 --tokenizer=gs://b/t --out=c", "in place of --out c:"),
        (TPU, f"{IN_A_BUCKET} --dev gs://b/2 news=texts", "in place of --dev texts:"),
        (TPU, f"{IN_STAGES} --config.stages.long.mesh.fsdp=8", "number of devices, 4"),
        (TPU, f"{IN_STAGES} --config.stages.decay.data.weights=1,2", "each of the"),
        (SLURM, f"{PRETRAIN} da=texts en=corpus", "--data corpus does not exist"),
        (SLURM, "sweep typo --data=texts --workdir=run", "typo"),
        (SLURM, f"{PRETRAIN} texts corpus", "--data corpus does not exist"),
        (SLURM, f"{PRETRAIN} texts/*.csv", "--data texts/*.csv does not exist"),
        (SLURM, f"{PRETRAIN} empty", "is an empty folder"),
        (SLURM, f"{PRETRAIN} texts --workdir=texts/run", "is inside the data"),
        (SLURM, f"{PRETRAIN} texts --config.optimizer.warmup=1", "one update or the whole"),
        (SLURM, f"{IN_STAGES} --workdir=run --config.stages.long.optimizer.warmup=1", "one update"),
        (SLURM, "check --workdir=texts/a.txt", "is a file"),
        (SLURM, "export models/one --out=texts/a.txt/new", "a.txt is a file"),
        (SLURM, "prepare txets --tokenizer=models/one --out=c", "txets does not exist"),
        (SLURM, f"{FINETUNE} --init=models/two", "--init models/two does not exist"),
        (SLURM, f"{FINETUNE} --init=org/model --dev=dev.csv", "--dev dev.csv does not exist"),
        (SLURM, "predict models/one,./two texts/a.txt", "./two does not exist"),
        (f"{SLURM} --sbatch=--chdir=models", f"{PRETRAIN} texts", "--data texts does not exist"),
    ],
)
def test_a_mistake_is_refused(dry_run, launcher, command, message):
    status, printed, log = dry_run(launcher, command)
    assert (status, printed) == (2, "") and message in log


@pytest.mark.parametrize(
    ("launcher", "command"),
    [
        (SLURM, f"{PRETRAIN} texts/*.txt tfds:c4 gs://b/c --config.data.weights=1,2,3"),
        (SLURM, f"{PRETRAIN} texts tfds:c4 --config.mesh.fsdp=4"),
        (SLURM, f"{FINETUNE} --init=org/model"),
        (SLURM, f"{FINETUNE} --init=./deleted --workdir=begun"),
        (SLURM, "evaluate models/one@10 --data texts --config.data.max_length 64"),
        (SLURM, "augment texts/a.txt --translators org/there org/back"),
        (f"{SLURM} --sbatch=--dependency=afterok:7", f"{PRETRAIN} corpus"),
        (f"{SLURM} --sbatch=--chdir=texts", f"{PRETRAIN} a.txt"),
        (f"{SLURM} --sbatch=--nodes=2", "check --config.mesh.fsdp=8"),
        (f"{SLURM} --nodes=16", "prepare texts --tokenizer=org/model --out=corpus"),
        (TPU, "prepare gs://b/1 gs://b/2 --tokenizer=org/model --out=gs://b/corpus"),
        (TPU, "sweep glue-small --data gs://b/1 --init=org/model --workdir=gs://b/runs"),
        (TPU, f"{IN_STAGES} --data da=gs://b/2 --dev news=gs://b/3"),
        (f"{TPU} --keep", f"{PRETRAIN} on-the-pods-disk"),
    ],
)
def test_a_command_that_can_run_is_accepted(dry_run, launcher, command):
    status, printed, log = dry_run(launcher, command)
    assert status == 0 and f"-m roberta_jax {command.split()[0]}" in printed, log


@pytest.mark.parametrize(
    "command",
    [
        f"{PRETRAIN} da=texts",
        f"{PRETRAIN} texts/*",
        f"{PRETRAIN} texts/a.txt --dev texts",
        "prepare texts --tokenizer=a/b --out=c",
    ],
)
def test_logs_among_tables_are_refused(dry_run, command):
    Path("texts/0.jsonl").touch()
    assert dry_run(SLURM, command)[0] == 0
    Path("texts/task.log").write_text("Started.")
    assert "texts/task.log. Move them" in dry_run(SLURM, command)[2]


def test_a_folder_that_cannot_be_written_is_refused(dry_run, monkeypatch):
    # Permissions do not hold root back, and tests may run as root.
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "models")
    assert "cannot write to" in dry_run(SLURM, "export models/one --out=models/new/export")[2]


def test_a_prepared_corpus_must_be_whole_and_of_the_tokenizer(dry_run, prepared, text_file):
    shutil.copytree(prepared, "corpus")
    assert dry_run(SLURM, f"{PRETRAIN} corpus")[0] == 0
    lines = text_file.read_text().splitlines()
    train_tokenizer(iter(lines), "byte-bpe", 300, 0).save(as_path("other"))
    assert "different tokenizer" in dry_run(SLURM, f"{PRETRAIN} corpus --tokenizer=other")[2]
    Path("corpus/shards/00000.tokens").unlink()
    assert "missing or cut short" in dry_run(SLURM, f"{PRETRAIN} corpus")[2]


def test_wordnet_is_looked_for_only_where_the_job_runs(dry_run, no_wordnet):
    status, _, log = dry_run(SLURM, f"{FINETUNE} --init=org/model --config.augment.method=eda")
    assert status == 0, log


def test_a_sweeps_own_file_goes_to_the_pod_and_no_other(dry_run):
    command = "sweep mine.py --data gs://b/1 --workdir=gs://b/runs"
    Path("mine.py").write_text("def get_sweep(): return {'config': 'pretrain:tiny'}")
    status, printed, _ = dry_run(TPU, command)
    assert status == 0 and "/config.py --data gs://b/1" in printed
    Path("mine.py").write_text("def get_sweep(): return {'config': 'other.py'}")
    assert "The pod would lack other.py" in dry_run(TPU, command)[2]
