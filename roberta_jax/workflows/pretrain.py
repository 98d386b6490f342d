"""Pretrain a masked language model, or continue one."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.checkpoints.run_folder import RunFolder, RunRecord
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.corpus.prepare import describe_corpus, prepare_corpus
from roberta_jax.corpus.prepared import PreparedCorpus
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.corpus.sources import RawText, as_sources
from roberta_jax.errors import InputError
from roberta_jax.model.spec import Architecture
from roberta_jax.storage import Path, PathLike, as_path
from roberta_jax.tasks.mlm import check_words_exist
from roberta_jax.text.tokenizer import TOKENIZER_FILE, Tokenizer
from roberta_jax.text.tokenizer_formats import read_tokenizer
from roberta_jax.text.tokenizer_training import check_tokenizer_settings, train_tokenizer
from roberta_jax.training.cluster import on_leader
from roberta_jax.workflows import corpora, training_run
from roberta_jax.workflows.pretraining_task import IndexedCorpus, make_pretraining
from roberta_jax.workflows.runtime import check_fit, make_runtime
from roberta_jax.workflows.settings import (
    ConfigSource,
    Overrides,
    flatten,
    only_keys,
    resolve_choices,
)
from roberta_jax.workflows.workdir import claimed, open_workdir, starting_model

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
    settings, chosen = resolve_choices(config, overrides)
    names = as_sources(data)
    if settings.task != "mlm":
        raise InputError(f"{config} is a fine-tuning config; use it with `finetune`.")
    check_pretraining(settings)
    run = open_workdir(workdir)
    start, init_identity = starting_model(run, init) if init else (None, {"init": None})
    sources = corpora.open_sources(names, settings.data, encoding)
    corpora.adopt_reading(sources, settings.data, chosen)
    given = _given_tokenizer(tokenizer, start, sources)
    _adopt_given(settings, chosen, start, given)
    corpora.check_apart_from_run(sources, run.path)
    architecture = start.architecture if start else new_architecture(settings, vocab_size=1)
    head = corpora.pretraining_head(settings.data)
    check_fit(settings, architecture)
    weights = corpora.mixing_weights(settings.data, len(names))
    own_tokenizer = {f"tokenizer.{key}": value for key, value in settings.tokenizer.items()}

    def read_data() -> list[str]:
        if started := run.started_run():
            sources[:] = [corpora.as_trained_on(x, started.identity["data"]) for x in sources]
        return list(map(corpora.text_digest, sources))

    identity = {key: settings[key] for key in _IDENTITY_KEYS} | {
        **{f"model.{key}": getattr(architecture, key) for key in SIZE_KEYS},
        **init_identity,
        **({"tokenizer": given.fingerprint} if given else own_tokenizer),
        "data": on_leader("reading the data", read_data),
        "data.weights": weights,
    }
    with claimed(run, identity, settings):
        found = on_leader("preparing the data", lambda: _prepare(run, settings, sources, given))
        indexed = [IndexedCorpus(*map(as_path, paths)) for paths in found]
        vocabulary = given or read_tokenizer(indexed[0].folder)
        identity = dict.fromkeys(own_tokenizer) | identity | {"tokenizer": vocabulary.fingerprint}
        if not start:
            architecture = dataclasses.replace(architecture, vocab_size=vocabulary.vocab_size)
        runtime = make_runtime(settings, architecture, head, training=True)
        task = make_pretraining(settings, runtime, vocabulary, indexed, weights)
        arguments = {
            "data": names,
            "init": init and str(init),
            "tokenizer": tokenizer and str(tokenizer),
        }
        in_effect = flatten(settings) | (dict.fromkeys(own_tokenizer) if given else {})
        job = training_run.Job(
            settings,
            RunRecord(in_effect, architecture, head, identity, arguments),
            vocabulary,
            runtime,
            task,
            examples=sum(reader.rows for reader in task.stream.readers),
            batch_size=task.batch_size,
            longest_row=settings.data.max_length,
            start=start,
        )
        return {"workdir": str(run.path), **(training_run.train(run, job).evaluation or {})}


def check_pretraining(settings: ConfigDict) -> None:
    """The mistakes that show without a model or data."""
    corpora.row_format(settings.data)
    training_run.check_schedule(settings)
    check_tokenizer_settings(**settings.tokenizer)
    if settings.data.masking not in MASKINGS:
        raise InputError(f"data.masking is {settings.data.masking!r}; choose dynamic or static.")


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


def _adopt_given(
    settings: ConfigDict, overrides: Overrides, start: StoredModel | None, given: Tokenizer | None
) -> None:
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
) -> list[list[str]]:
    """Returns the paths of each `IndexedCorpus`."""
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
        formats = (
            corpora.row_format(settings.data),
            RowFormat(max_length=settings.data.max_length),
        )
        found.append([str(source.folder), *(str(source.row_index(x, scratch)) for x in formats)])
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
