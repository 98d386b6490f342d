"""Pretrain a masked language model, or continue one."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.checkpoints.run_folder import RunFolder, RunRecord
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.corpus.order import LANES, Order
from roberta_jax.corpus.prepare import describe_corpus, prepare_corpus
from roberta_jax.corpus.prepared import PreparedCorpus
from roberta_jax.corpus.reader import RowReader
from roberta_jax.corpus.sources import RawText, as_sources
from roberta_jax.corpus.stream import Stream
from roberta_jax.errors import InputError
from roberta_jax.model.spec import Architecture, Head
from roberta_jax.storage import Path, PathLike, as_path, in_bucket
from roberta_jax.tasks.mlm import MaskedLMScorer, Pretraining, check_words_exist
from roberta_jax.text.tokenizer import TOKENIZER_FILE, Tokenizer
from roberta_jax.text.tokenizer_formats import read_tokenizer
from roberta_jax.text.tokenizer_training import train_tokenizer
from roberta_jax.training.cluster import on_leader
from roberta_jax.workflows import corpora, training_run
from roberta_jax.workflows.runtime import Runtime, make_runtime
from roberta_jax.workflows.settings import (
    ConfigSource,
    Overrides,
    flatten,
    only_keys,
    resolve_config,
)
from roberta_jax.workflows.workdir import claimed, open_workdir, starting_model

logger = logging.getLogger(__name__)

MLM = Head("mlm")
MASKINGS = ("dynamic", "static")
SIZE_KEYS = ("layers", "hidden_size", "heads", "feed_forward_size")
_IDENTITY_KEYS = (
    *("task", "seed", "train.batch_size", "data.max_length", "data.format"),
    *("data.masking", "data.mask_rate", "data.whole_word"),
)


def pretrain(
    config: ConfigSource,
    data: PathLike | Sequence[PathLike],
    workdir: PathLike,
    *,
    tokenizer: PathLike | None = None,
    init: PathLike | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Train in `workdir`, or resume the run there. Returns the last evaluation."""
    settings, names = resolve_config(config, overrides), as_sources(data)
    if settings.task != "mlm":
        raise InputError(f"{config} is a fine-tuning config; use it with `finetune`.")
    run = open_workdir(workdir)
    start, start_fingerprint = starting_model(run, init) if init else (None, None)
    sources = corpora.open_sources(names, settings.data, encoding)
    corpora.adopt_reading(sources, settings.data, overrides)
    given = _given_tokenizer(tokenizer, start, sources)
    _check_settings(settings, overrides or {}, start, given)
    for source in sources:
        if isinstance(source, RawText):
            source.check_apart_from(run.path)
    architecture = start.architecture if start else new_architecture(settings, vocab_size=1)
    make_runtime(settings, architecture, MLM, training=True)  # Refuses a bad length or mesh now.
    weights = corpora.mixing_weights(settings.data, len(names))
    own_tokenizer = {f"tokenizer.{key}": value for key, value in settings.tokenizer.items()}
    identity = {key: settings[key] for key in _IDENTITY_KEYS} | {
        **{f"model.{key}": getattr(architecture, key) for key in SIZE_KEYS},
        "init": start_fingerprint,
        **({"tokenizer": given.fingerprint} if given else own_tokenizer),
        "data": on_leader("reading the data", lambda: list(map(corpora.text_digest, sources))),
        "data.weights": weights,
    }
    with claimed(run, identity, settings):
        found = on_leader("preparing the data", lambda: _prepare(run, settings, sources, given))
        prepared = [(PreparedCorpus(as_path(corpus)), as_path(index)) for corpus, index in found]
        vocabulary = given or read_tokenizer(prepared[0][0].folder)
        identity = dict.fromkeys(own_tokenizer) | identity | {"tokenizer": vocabulary.fingerprint}
        if not start:
            architecture = dataclasses.replace(architecture, vocab_size=vocabulary.vocab_size)
        runtime = make_runtime(settings, architecture, MLM, training=True)
        task = _make_task(settings, runtime, vocabulary, prepared, weights)
        arguments = {"data": names, "init": init and str(init)}
        job = training_run.Job(
            settings,
            RunRecord(flatten(settings), architecture, MLM, identity, arguments),
            vocabulary,
            runtime,
            task,
            examples=sum(reader.rows for reader in task.stream.readers),
            start=start,
        )
        return {"workdir": str(run.path), **(training_run.train(run, job).evaluation or {})}


def new_architecture(settings: ConfigDict, vocab_size: int) -> Architecture:
    sizes = {key: settings.model[key] for key in SIZE_KEYS}
    if None in sizes.values():
        raise InputError("This config has no model size: it continues a model, so give --init.")
    if sizes["hidden_size"] % sizes["heads"]:
        raise InputError("model.hidden_size must be a multiple of model.heads.")
    return Architecture(vocab_size, **sizes)


def _given_tokenizer(
    name: PathLike | None, start: StoredModel | None, sources: Sequence[corpora.Source]
) -> Tokenizer | None:
    """The one that `--tokenizer`, `--init` and the prepared corpora agree on, if there is any."""
    prepared = [source for source in sources if isinstance(source, PreparedCorpus)]
    tokenizer = open_tokenizer(name) if name else None
    if start and tokenizer and tokenizer.fingerprint != start.tokenizer.fingerprint:
        raise InputError(f"--tokenizer {name} is not the tokenizer of {start.name}. Leave it out.")
    if start:
        tokenizer = start.tokenizer
    if prepared:
        tokenizer = tokenizer or read_tokenizer(prepared[0].folder)
        for corpus in prepared:
            corpora.check_tokenizer(corpus, tokenizer)
    return tokenizer


def _check_settings(
    settings: ConfigDict, overrides: Overrides, start: StoredModel | None, given: Tokenizer | None
) -> None:
    corpora.row_format(settings.data)
    training_run.check_schedule(settings)
    if settings.data.masking not in MASKINGS:
        raise InputError(f"data.masking is {settings.data.masking!r}; choose dynamic or static.")
    if given:
        others = [key for key in overrides if not key.startswith("tokenizer.")]
        only_keys(overrides, others, "a run that is given its tokenizer")
    if start:
        sizes = {f"model.{key}": getattr(start.architecture, key) for key in SIZE_KEYS}
        agreeing = [key for key in overrides if sizes.get(key, settings[key]) == settings[key]]
        only_keys(overrides, agreeing, "a run with --init, which fixes the model's size")
        settings.update_from_flattened_dict(sizes)


def _prepare(
    run: RunFolder, settings: ConfigDict, sources: Sequence[corpora.Source], given: Tokenizer | None
) -> list[tuple[str, str]]:
    """Returns each corpus's folder and row index."""
    scratch = run.path / "prepared"
    tokenizer = given or _own_tokenizer(run, settings, sources, scratch)
    found = []
    for source in sources:
        if isinstance(source, RawText):
            folder = scratch / corpora.prepared_name(source, tokenizer)
            source = prepare_corpus(source, tokenizer, folder)
        describe_corpus(source)
        source.check_whole()
        check_words_exist(source, corpora.masker(settings.data, tokenizer))
        index = source.row_index(corpora.row_format(settings.data), scratch)
        found.append((str(source.folder), str(index)))
    return found


def _own_tokenizer(
    run: RunFolder, settings: ConfigDict, sources: Sequence[corpora.Source], scratch: Path
) -> Tokenizer:
    if run.started_run():
        return run.read_tokenizer()
    texts = [source for source in sources if isinstance(source, RawText)]
    kind, size, seed = settings.tokenizer.kind, settings.tokenizer.vocab_size, settings.seed
    # Kept, so that a preemption during preparation does not train another.
    digests = "".join(text.survey.digest[:8] for text in texts[:16])
    folder = scratch / f"tokenizer-{kind}-{size}-{seed}-{digests}"
    if not (folder / TOKENIZER_FILE).exists():
        lines = itertools.chain.from_iterable(text.lines() for text in texts)
        train_tokenizer(lines, kind, size, seed).save(folder)
    return read_tokenizer(folder)


def _make_task(
    settings: ConfigDict,
    runtime: Runtime,
    tokenizer: Tokenizer,
    prepared: Sequence[tuple[PreparedCorpus, Path]],
    weights: Sequence[float],
) -> Pretraining:
    data, batch_size = settings.data, settings.train.batch_size
    row_format, masker = corpora.row_format(data), corpora.masker(data, tokenizer)
    readers = [RowReader(corpus, index, row_format.room) for corpus, index in prepared]
    rows = [reader.rows for reader in readers]
    order = Order(rows, weights or rows, settings.seed)
    stream = Stream(
        readers, order, masker, data.max_length, settings.seed, data.masking == "static"
    )
    shape = runtime.capacity.shape_for(batch_size, data.max_length)
    training_run.describe_layout(runtime, [shape])
    if filler := shape.accumulation * shape.rows - batch_size:
        waste = filler / (filler + batch_size)
        logger.warning(
            f"Each batch of {batch_size} needs {filler} filler rows ({waste:.0%} waste)."
        )
    keeps_lanes = LANES % batch_size == 0
    if (
        jax.process_count() > 1
        and not keeps_lanes
        and any(in_bucket(x.folder) for x, _ in prepared)
    ):
        logger.warning(f"A batch size that divides {LANES} would need far fewer bucket reads.")
    seen = training_run.count_steps(settings, sum(rows)) * batch_size
    for (corpus, _), count, lanes in zip(prepared, rows, order.lanes, strict=True):
        share = f", {lanes / LANES:.1%} of the stream, {seen * lanes / LANES / count:,.2f} passes"
        logger.info(
            f"{corpus.manifest.documents:,} documents give {count:,} training rows"
            f"{share if len(rows) > 1 else ''}."
        )
    scorer = MaskedLMScorer(runtime.model, runtime.devices, masker, row_format, shape.rows)
    corpus_list = [corpus for corpus, _ in prepared]
    return Pretraining(corpus_list, stream, scorer, runtime.devices, batch_size, shape)
