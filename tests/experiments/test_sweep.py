import json
import math
import os
import signal
import statistics

import pytest
from matplotlib import image

import roberta_jax
from roberta_jax import InputError, Preempted, RunError
from roberta_jax.cli.main import main
from roberta_jax.configs import sweeps
from roberta_jax.corpus.stream import STATIC_MASKS
from roberta_jax.experiments.sweep import _share
from roberta_jax.experiments.sweep_kinds import kind_of
from roberta_jax.experiments.sweep_run import SweepRun
from roberta_jax.experiments.sweep_spec import planned_runs
from roberta_jax.runs.configured import check_settings
from roberta_jax.storage import as_path
from roberta_jax.training.step import Trainer
from tests import support
from tests.tasks import samples

PRETRAINING = {"config": "pretrain:tiny", "data": "text.txt"}
PRETRAINING["overrides"] = support.SHALLOW | {"train.steps": 4, "tokenizer.vocab_size": 300}
FINETUNING = {"config": "classify", "data": "rows.jsonl", "name": "tune"}
FINETUNING["overrides"] = support.EXACT | {"train.steps": 2, "data.max_length": 32}
SPEC = PRETRAINING | {
    "grid": {"optimizer.learning_rate": [0.0, 0.01]},
    "seeds": [0, 1],
    "score_with": {"data.max_length": 16},
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    (folder / "text.txt").write_text(support.stories(100))
    support.write_json_lines(folder / "rows.jsonl", samples.rows("classes", 40))
    return folder


@pytest.fixture(scope="module")
def swept(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    counts = [roberta_jax.sweep(SPEC, root, folder, shard=x)["finished"] for x in ("1/2", "0/2")]
    assert counts == [2, 4]
    return folder


@pytest.mark.slow
def test_sigterm_in_a_runs_last_update_stops_the_sweep(root, tmp_path, monkeypatch):
    spec, update = PRETRAINING | {"seeds": [0, 1]}, Trainer.update

    def terminated_at_the_end(self, state, batch, updates_done, *rest):
        if (self.seed, updates_done) == (0, 3):
            os.kill(os.getpid(), signal.SIGTERM)
        return update(self, state, batch, updates_done, *rest)

    monkeypatch.setattr(Trainer, "update", terminated_at_the_end)
    with pytest.raises(Preempted, match="between two runs"):
        roberta_jax.sweep(spec, root, tmp_path)
    assert len([*tmp_path.rglob("run.json")]) == 1
    assert roberta_jax.sweep(spec, root, tmp_path)["finished"] == 2


def test_a_finished_sweep_is_skipped_and_gives_median_and_spread(swept, root):
    before = support.contents(swept)
    rows = roberta_jax.sweep(SPEC, root, swept, overrides={"train.keep_last": 5})["settings"]
    assert support.contents(swept) == before
    assert [row["setting"] for row in rows] == ["learning_rate=0.0", "learning_rate=0.01"]
    runs = [swept / "learning_rate=0.01" / f"seed-{seed}" for seed in (0, 1)]
    scores = [
        roberta_jax.evaluate(run, root / "text.txt", overrides=SPEC["score_with"])["perplexity"]
        for run in runs
    ]
    assert [rows[1][key] for key in ("median", "min", "max", "std")] == pytest.approx(
        [sum(scores) / 2, min(scores), max(scores), abs(scores[0] - scores[1]) / math.sqrt(2)]
    )
    assert rows[1]["max"] < rows[0]["min"]


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({}, {"overrides": {"train.steps": 9}}, "another train.steps"),
        ({}, {"overrides": {"optimizer.learning_rate": 1}}, "sweep itself sets"),
        ({}, {"overrides": {"train.step": 1}}, "Did you mean train.steps"),
        ({"grid": {"train.epochs": [1]}}, {"overrides": {"train.steps": 9}}, "sweep itself sets"),
        ({}, {"shard": "2/2"}, "I from 0"),
        ({"grid": {"train.bach_size": [1]}}, {}, "Did you mean train.batch_size"),
        ({"grid": {"train.steps": 3}}, {}, "list of values"),
        ({"seed": 3}, {}, "some of config"),
        ({"seeds": [0, 0]}, {}, "runs that differ"),
        ({"then": [FINETUNING | {"data": "absent.csv"}]}, {}, "absent.csv does not exist"),
        (FINETUNING, {}, "give --init"),
        ({"arms": {"a": {}, "b": {"data.masking": "statik"}}}, {}, "choose dynamic or static"),
        ({"arms": {"a": {}, "b": {"tokenizer.kind": "char_bpe"}}}, {}, "Unknown tokenizer kind"),
        ({"arms": {"a": {}}, "published": {"b": {"mlm": 4}}}, {}, "`published` has 'b'"),
        ({"published": {"": 4}}, {}, "scores by task"),
        ({"published": {"": {"mnli": 0.8}}}, {}, "mnli, which no run trains"),
        ({"score_with": {"data.format": "full-sentence"}}, {}, "full-sentence'"),
        ({"score_with": {"optimizer.warmup": 0}}, {}, "optimizer.warmup has no effect"),
        ({"arms": ["a", "b"]}, {}, "`arms` is a dictionary"),
        ({"arms": {"a": None}}, {}, "'a' is a dictionary of settings"),
        ({"data": ["text.txt"]}, {}, "`data` is text"),
        ({"score_with": {"data.max_lenth": 8}}, {}, "Did you mean data.max_length"),
        ({"score_with": {"data.max_length": 8}}, {}, "another score_with"),
    ],
)
def test_a_mistake_shows_before_any_run(swept, root, change, arguments, message):
    before = support.contents(swept)
    with pytest.raises(InputError, match=message):
        roberta_jax.sweep(SPEC | change, root, swept, **arguments)
    assert support.contents(swept) == before


@pytest.mark.slow
def test_later_stages_wait_for_their_start_and_a_failure_stops_no_other(root, tmp_path, caplog):
    arms = {"wild": {"optimizer.learning_rate": 1e30, "optimizer.warmup": 0}, "calm": {}}
    published = {"calm": {"classify": 0.9}}
    spec = PRETRAINING | {"arms": arms, "then": [FINETUNING], "published": published}
    assert roberta_jax.sweep(spec, root, tmp_path, shard="3/4")["finished"] == 0
    assert "1 run waits for other shards' runs" in caplog.text
    with pytest.raises(RunError, match="failed: wild/seed-0"):
        roberta_jax.sweep(spec, root, tmp_path)
    record = json.loads((tmp_path / "calm/tune/seed-0-0/run.json").read_text())
    assert record["sources"]["init"] == str(tmp_path / "calm/seed-0")
    rows = roberta_jax.report(tmp_path, tmp_path / "report")["settings"]
    assert {x["setting"]: (x["median"] is None, x["published"]) for x in rows} == {
        "calm": (False, None),
        "calm/tune": (False, 0.9),
        "wild": (True, None),
    }


@pytest.mark.parametrize(("name", "count"), [("masking", 2), ("format", 2), ("format", 4)])
def test_shards_share_the_pretraining_evenly_and_do_it_first(name, count):
    jobs = [
        kind_of(run)(run, as_path("absent"), "data", None, None, {}, "utf-8")
        for run in planned_runs(name)
    ]
    shares = [_share(jobs, index, count) for index in range(count)]
    each = len(jobs[0].run.stage.arms) // count
    for share in shares:
        assert [at for at, job in enumerate(share) if job.settings.task == "mlm"] == [*range(each)]
    assert sorted(x.folder for share in shares for x in share) == sorted(x.folder for x in jobs)


def test_pretraining_is_scored_on_the_stages_dev_text(root, tmp_path):
    (root / "dev.txt").write_text(support.stories(5, seed=1))
    (row,) = roberta_jax.sweep(PRETRAINING | {"dev": "dev.txt"}, root, tmp_path)["settings"]
    run = tmp_path / "seed-0"
    assert row["median"] == roberta_jax.evaluate(run, root / "dev.txt")["perplexity"]
    assert row["median"] != support.logged(run, "eval_perplexity")[-1]


@pytest.mark.slow
def test_sweeps_from_different_models_stay_apart_and_are_scored_on_dev_rows(
    root, trained_run, tmp_path
):
    for step in (6, 12):
        spec = FINETUNING | {"score_with": {}}
        roberta_jax.sweep(spec, root, tmp_path / str(step), init=f"{trained_run}@{step}")
    rows = roberta_jax.report(tmp_path, tmp_path / "report")["settings"]
    assert {row["setting"] for row in rows} == {f"tune, init={trained_run}@{x}" for x in (6, 12)}
    run = tmp_path / "6/tune/seed-0"
    scores = json.loads((run / "sweep.json").read_text())["scores"]
    assert scores["examples"] == len(support.read_json_lines(run / "dev.jsonl")) < 10


@pytest.mark.slow
def test_a_report_of_plain_runs_groups_seeds_and_names_what_differs(
    root, trained_run, tmp_path, capsys
):
    best = []
    for name, seed, data in (
        ("a", 0, "rows.jsonl"),
        ("b", 1, "rows.jsonl"),
        ("c", 0, "$|<b>$.jsonl"),
    ):
        (tmp_path / data).write_text((root / "rows.jsonl").read_text())
        settings = FINETUNING["overrides"] | {"seed": seed, "train.eval_every": 1}
        run = tmp_path / "runs" / name
        kept = roberta_jax.finetune(
            "classify", tmp_path / data, trained_run, run, overrides=settings
        )
        best.append(kept["eval_macro_f1"])
    assert main(["report", str(tmp_path / "runs"), str(trained_run), f"--out={tmp_path}/out"]) == 0
    two, one, mlm = json.loads(capsys.readouterr().out)["settings"]
    assert (two["median"], one["median"]) == (statistics.median(best[:2]), best[2])
    assert "rows.jsonl" in two["setting"] and [run["seed"] for run in two["runs"]] == [0, 1]
    assert mlm["median"] == support.logged(trained_run, "eval_perplexity")[-1]
    assert r"\$\|\<b\>\$.jsonl" in (tmp_path / "out/report.md").read_text()
    pictures = list((tmp_path / "out").glob("*.png"))
    # The one pretraining run has no scores to compare, and so only its curves.
    assert len(pictures) == 4 and all(image.imread(x).std() > 0.01 for x in pictures)


@pytest.mark.parametrize("name", sweeps.VARIANTS)
def test_every_ready_sweep_has_valid_settings(name, small_wordnet):
    for run in planned_runs(name):
        job = kind_of(run)(run, as_path("absent"), "data", None, "model", {}, "utf-8")
        check_settings(job.settings)
        if name == "masking-small" and run.parent:
            assert job.settings.train.epochs > STATIC_MASKS


def augment_sweep_arms(root, init, workdir, monkeypatch):
    """The arms that the command, with its defaults, gets as far as training."""
    begun = []
    monkeypatch.setattr(SweepRun, "train", lambda job: begun.append(job.run.setting[-1]))
    monkeypatch.setattr("jax.clear_caches", lambda: None)  # Later tests would compile again.
    words = [f"--data={root}/rows.jsonl", f"--init={init}", f"--workdir={workdir}"]
    assert main(["sweep", "augment", *words]) == 0
    return set(begun)


def test_without_wordnet_the_augment_sweep_leaves_out_eda_and_says_what_to_fetch(
    root, torch_folder, tmp_path, monkeypatch, capsys, no_wordnet
):
    arms = augment_sweep_arms(root, torch_folder, tmp_path, monkeypatch)
    assert arms == {"none", "control", "aeda", "unigram", "contextual", "mixup"}
    log = " ".join(capsys.readouterr().err.split())
    assert "Leaving out eda: EDA needs WordNet's data" in log and "nltk.downloader wordnet" in log


def test_with_wordnet_the_augment_sweep_has_eda(
    root, torch_folder, tmp_path, monkeypatch, small_wordnet
):
    assert "eda" in augment_sweep_arms(root, torch_folder, tmp_path, monkeypatch)


def test_the_batch_sweep_is_the_papers_table():
    jobs = [
        kind_of(x)(x, as_path("absent"), "data", None, None, {}, "utf-8")
        for x in planned_runs("batch")
    ]
    configs = [job.settings for job in jobs if not job.parent]
    assert [(x.train.batch_size, x.train.steps, x["optimizer.learning_rate"]) for x in configs] == [
        (256, 1_000_000, 1e-4),
        (2048, 125_000, 7e-4),
        (8192, 31_000, 1e-3),
    ]


@pytest.mark.parametrize(
    ("name", "task", "recipe", "files"),
    [
        ("squad", "squad:v1", (1.5e-5, 48, 0.01, 2), ("train-v1.1.json", "dev-v1.1.json")),
        ("squad", "squad:v2", (1.5e-5, 48, 0.01, 2), ("train-v2.0.json", "dev-v2.0.json")),
        ("race", "race", (1e-5, 16, 0.1, 4), ("RACE", "")),
    ],
)
def test_the_squad_and_race_sweeps_are_the_papers_recipes(name, task, recipe, files):
    runs = [run for run in planned_runs(name) if run.stage.config == task]
    jobs = [kind_of(x)(x, as_path("absent"), "data", None, "model", {}, "utf-8") for x in runs]
    keys = ("optimizer.learning_rate", "train.batch_size", "optimizer.weight_decay", "train.epochs")
    assert [job.settings.seed for job in jobs] == [0, 1, 2, 3, 4]
    for job in jobs:
        assert tuple(job.settings[key] for key in keys) == recipe
        assert (os.path.basename(job.data), os.path.basename(job.dev or "")) == files


def test_the_glue_sweep_is_the_papers_grid():
    runs = [run for run in planned_runs("glue") if run.stage.config == "glue:rte"]
    assert {tuple(run.varied.values()) for run in runs} == {
        (rate, batch, seed)
        for rate in (1e-5, 2e-5, 3e-5)
        for batch in (16, 32)
        for seed in range(5)
    }
