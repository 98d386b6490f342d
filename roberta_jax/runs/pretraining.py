"""From settings and text to a pretraining run."""

import logging
from collections.abc import Sequence
from typing import Any

from roberta_jax.checkpoints.run_folder import RunFolder, RunRecord
from roberta_jax.devices.cluster import on_leader
from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.families.bert import Bert
from roberta_jax.model.families.modernbert import ModernBert
from roberta_jax.model.families.roberta import Roberta
from roberta_jax.runs.added_vocabulary import with_added_vocabulary, words_identity
from roberta_jax.runs.configured import task_for
from roberta_jax.runs.model_defaults import with_memory_for, with_model_defaults
from roberta_jax.runs.overrides import refuse_keys
from roberta_jax.runs.pretraining_data import (
    given_tokenizer,
    prepare_sources,
    with_prepared_reading,
)
from roberta_jax.runs.pretraining_stream import make_pretraining
from roberta_jax.runs.runtime import check_fit, make_runtime
from roberta_jax.runs.settings import Settings
from roberta_jax.runs.train import RunPlan, train
from roberta_jax.runs.workdir import claimed, starting_model
from roberta_jax.storage import PathLike
from roberta_jax.tasks.mlm import corpora
from roberta_jax.tasks.mlm.task import MaskedLanguageModelling
from roberta_jax.text.tokenizers.formats import read_tokenizer
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

_SIZES = ("layers", "hidden_size", "heads", "feed_forward_size")
_MODERN = "model.modern_layers"
TOKENIZER_KEYS = ("tokenizer.kind", "tokenizer.vocab_size")
_IDENTITY_KEYS = (
    *("task", "seed", "train.batch_size", "data.max_length", "data.format"),
    *("data.masking", "data.mask_rate", "data.scoring_mask_rate", "data.whole_word"),
    *(f"model.{size}" for size in _SIZES),
)


def run_pretraining(
    settings: Settings,
    run: RunFolder,
    data: Sequence[str],
    tokenizer_name: PathLike | None,
    init: PathLike | None,
    encoding: str,
) -> dict[str, Any]:
    """Returns the last evaluation."""
    start, init_identity = starting_model(run, init) if init else (None, {"init": None})
    words = words_identity(settings, encoding)
    if start:
        start, settings = with_added_vocabulary(start, settings, encoding)
    elif settings["tokenizer.add"]:
        refuse_keys(["tokenizer.add"], "a run without --init")
    task = masked_lm_task(settings)
    sources = task.reader.open(data, encoding)
    settings = with_prepared_reading(settings, sources)
    if given := given_tokenizer(run, tokenizer_name, start, sources):
        idle = [key for key in settings.given if key in TOKENIZER_KEYS]
        refuse_keys(idle, "a run that is given its tokenizer")
    if start:
        settings = _with_size_of(start.architecture, settings)
    architecture = start.architecture if start else new_architecture(settings, 1)
    settings = with_model_defaults(settings, architecture)
    settings = with_memory_for(task.max_length, settings)
    corpora.check_apart_from_run(sources, run.path)
    check_fit(settings, architecture)

    def read_data() -> list[str]:
        if started := run.started_run():
            sources[:] = [corpora.as_trained_on(x, started.identity["data"]) for x in sources]
        return list(map(corpora.text_digest, sources))

    weights = task.reader.mixing_weights(len(data))
    own_tokenizer = {key: settings[key] for key in TOKENIZER_KEYS}
    identity = {key: settings[key] for key in _IDENTITY_KEYS} | {
        **init_identity,
        **({} if start else {_MODERN: settings[_MODERN]}),
        **words,
        **({"tokenizer": given.fingerprint} if given else own_tokenizer),
        "data": on_leader("reading the data", read_data),
        "data.weights": weights,
    }
    with claimed(run, identity, settings):
        indexed = prepare_sources(run, settings, task, sources, given)
        tokenizer = given or read_tokenizer(indexed[0].folder)
        if not start:
            architecture = new_architecture(
                settings, tokenizer.vocab_size, tokenizer.second_segment
            )
        runtime = make_runtime(settings, architecture, task.head, training=True)
        pretraining = make_pretraining(settings, task, runtime, tokenizer, indexed, weights)
        not_in_effect = dict.fromkeys(TOKENIZER_KEYS) if given else {}
        config = {key: x for key, x in settings.values.items() if not (start and key == _MODERN)}
        record = RunRecord(
            config=config | not_in_effect,
            architecture=architecture,
            head=task.head.stored(),
            identity=identity | not_in_effect | {"tokenizer": tokenizer.fingerprint},
            sources={
                "data": data,
                "init": init and str(init),
                "tokenizer": tokenizer_name and str(tokenizer_name),
            },
            metric=task.metric,
        )
        plan = RunPlan(
            settings,
            record,
            task.head,
            tokenizer,
            runtime,
            pretraining,
            examples=sum(reader.rows for reader in pretraining.stream.readers),
            batch_size=pretraining.batch_size,
            longest_row=task.max_length,
            start=start,
        )
        evaluation = train(run, plan).evaluation or {}
    *earlier, last = on_leader("listing checkpoints", run.checkpoints.steps)
    others = f", and {counted(len(earlier), 'earlier one')}" if earlier else ""
    logger.info(f"Kept the checkpoint of step {last:,}{others}.")
    return evaluation


def masked_lm_task(settings: Settings) -> MaskedLanguageModelling:
    task = task_for(settings)
    assert isinstance(task, MaskedLanguageModelling)
    return task


def new_architecture(
    settings: Settings, vocab_size: int, second_segment: tuple[int, int] | None = None
) -> Architecture:
    """A tokenizer that gives a pair two segments, as WordPiece does, makes it a BERT."""
    sizes = {size: settings[f"model.{size}"] for size in _SIZES}
    if None in sizes.values():
        raise InputError("This config has no model size: it continues a model, so give --init.")
    if sizes["hidden_size"] % sizes["heads"]:
        raise InputError("model.hidden_size must be a multiple of model.heads.")
    if settings[_MODERN]:
        if sizes["hidden_size"] // sizes["heads"] % 2:
            raise InputError("Rotary positions need an even model.hidden_size / model.heads.")
        return ModernBert.sized(vocab_size, **sizes)
    family = Bert if second_segment else Roberta
    return family(vocab_size, **sizes, second_segment=second_segment)


def _with_size_of(architecture: Architecture, settings: Settings) -> Settings:
    sized = settings.derived({f"model.{size}": getattr(architecture, size) for size in _SIZES})
    sized = sized.derived({_MODERN: isinstance(architecture, ModernBert)})
    differing = [key for key in settings.given if sized[key] != settings[key]]
    refuse_keys(differing, "a run with --init, which fixes the model's size")
    return sized
