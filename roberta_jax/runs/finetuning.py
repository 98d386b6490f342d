"""From settings, a data set and a starting model to a fine-tuning run."""

from typing import Any

from roberta_jax.checkpoints.run_folder import RunFolder, RunRecord
from roberta_jax.devices.cluster import on_leader
from roberta_jax.model.blueprint import Parameters
from roberta_jax.runs.added_vocabulary import recorded_words, with_added_vocabulary, words_identity
from roberta_jax.runs.augmenting import AugmentationSources
from roberta_jax.runs.configured import count_steps, own_head, task_for
from roberta_jax.runs.data_keys import COLUMN_KEYS, FILE_KEYS
from roberta_jax.runs.dev_set import DevSet
from roberta_jax.runs.earlier_run import earlier_run
from roberta_jax.runs.examples import read_examples
from roberta_jax.runs.fitted_head import new_classes, with_fitted_head
from roberta_jax.runs.mining import mined_negatives, with_mined
from roberta_jax.runs.recipe import FEW_ROWS, FIT_HEAD
from roberta_jax.runs.resolution import resolve
from roberta_jax.runs.runtime import check_mesh, plain_runtime, with_kernels
from roberta_jax.runs.settings import Settings
from roberta_jax.runs.shared_rows import may_have_seen, seen_dev_rows, trained_rows
from roberta_jax.runs.train import RunPlan, train, trained_length
from roberta_jax.runs.workdir import claimed, starting_model
from roberta_jax.storage import PathLike
from roberta_jax.tasks.classify.mixup import MixupFinetuning
from roberta_jax.tasks.finetuning import Finetuning
from roberta_jax.text.readers.tables import Source

# Any other `data.*` or `augment.*` key changes the examples or the loss. For these, the run has
# the digests of its examples, and its language model's checksum.
_FREE_KEYS = ("data.pack", *FILE_KEYS, *COLUMN_KEYS, "augment.model")


def run_finetuning(
    given: Settings, run: RunFolder, data: Source, dev: Source | None, init: PathLike, encoding: str
) -> dict[str, Any]:
    """Returns the best evaluation."""
    check_mesh(given)
    started = on_leader("opening the workdir", run.started_run)
    earlier = earlier_run(given, init, data, encoding, started)
    examples = read_examples(given, data, dev, encoding, started, earlier)
    start, init_identity = starting_model(run, init, own_head(given), task_for(given).head)
    start = with_added_vocabulary(start, given, encoding)
    negatives = mined_negatives(given, examples, data, encoding, start, run, started)
    examples = with_mined(examples, negatives)
    augmentation = AugmentationSources(given, init)
    settings, task, training_set, architecture = resolve(
        given, start.architecture, start, examples=examples, started=started, sources=augmentation
    )
    assert training_set is not None
    dev_set = DevSet(run, task, examples.dev, settings.train.best_margin)
    on_leader("opening the workdir", dev_set.check_free)

    runtime = plain_runtime(settings, architecture, task.head, training=True)
    updates = count_steps(settings, len(training_set), training_set.batch_size)
    layouts = training_set.choose_layouts(runtime.capacity, settings.data.pack, updates)
    usual_shape = training_set.usual_shape(layouts)
    runtime = with_kernels(runtime, settings, architecture, task.head, usual_shape.length)
    runtime.describe_layout(usual_shape)
    longest, tokenizer = training_set.extent.longest, task.tokenizer_from(start.tokenizer)
    begun_with = started.identity if started else {}
    scored = task.cut_to(begun_with.get("dev_length", trained_length(start, longest)))
    runner = runtime.prediction_runner(scored, tokenizer, settings.data.pack)
    fingerprints = trained_rows(task.reader, examples.train, start)
    is_seen = seen_dev_rows(task.reader, examples.dev, fingerprints)
    is_split = "split_seed" in examples.identity
    parts = (task, training_set, layouts, examples.dev, is_seen, runner, runtime.devices)

    # A few rows give too few updates for a new class to catch up with the known ones.
    may_fit = (
        not (settings.task_class or given.is_set(FIT_HEAD)) and len(examples.train) <= FEW_ROWS
    )
    new = new_classes(start, task) if may_fit else []

    def fit_head() -> Parameters:
        pack = settings.data.pack
        return with_fitted_head(start, new, task, examples.train, tokenizer, runtime, pack)

    identity = {
        **_identity(settings),
        **init_identity,
        **words_identity(settings, encoding),
        **examples.identity,
        **augmentation.identity(examples.given),
        "tokenizer": tokenizer.fingerprint,
        "dev_length": scored.max_length,
    }
    record = RunRecord(
        {**settings.values, **recorded_words(settings), **augmentation.recorded_keys},
        architecture,
        task.head.stored(),
        identity,
        sources={"data": [str(data)], "dev": dev and str(dev), "init": str(init)},
        metric=task.metric,
        given=[*settings.given],
        readings=examples.readings,
    )
    plan = RunPlan(
        settings,
        record,
        task.head,
        tokenizer,
        runtime,
        MixupFinetuning(*parts, updates) if training_set.is_in_pairs else Finetuning(*parts),
        examples=len(training_set),
        batch_size=training_set.batch_size,
        longest_row=longest,
        start=start,
        best=dev_set,
        fingerprints=fingerprints,
        negatives=negatives,
        fit_head=fit_head if settings.model.fit_head or new else None,
        can_score_start=not (any(is_seen) or (is_split and may_have_seen(start))),
    )
    with claimed(run, identity, settings):
        progress = train(run, plan)
    best = progress.best_evaluation or {}
    dev_set.describe_choice(best, progress.highest_scores or {}, updates)
    return best


def _identity(settings: Settings) -> dict[str, Any]:
    task = f"{settings.task}/{settings['task_class']}" if settings.task_class else settings.task
    return {"task": task} | {
        key: value
        for key, value in settings.values.items()
        if key in ("seed", "train.batch_size", FIT_HEAD, *settings.own_keys)
        or (key.startswith(("data.", "augment.")) and key not in _FREE_KEYS)
    }
