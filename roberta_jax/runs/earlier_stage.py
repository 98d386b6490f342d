"""What a pretraining run takes over from the run that it starts from."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from roberta_jax.checkpoints.run_folder import RunFolder, RunRecord
from roberta_jax.checkpoints.stage import CorpusLink, Stage
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.corpus.course import Course, Place, Source
from roberta_jax.corpus.prepared import PreparedCorpus
from roberta_jax.migrations.runs import earlier_course
from roberta_jax.model.heads.head import Head
from roberta_jax.runs.pretraining_data import IndexedCorpus
from roberta_jax.runs.pretraining_stream import rows_per_update, shares_of, streamed_sources
from roberta_jax.runs.recipe import START_AFRESH
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.mlm.task import MaskedLanguageModelling

logger = logging.getLogger(__name__)


class _Inheritance(NamedTuple):
    place: Place = Place()
    sources: int = 0  # Of all earlier stages together. Each has had an order of its own.
    updates: int = 0  # In the optimiser's state, if that is kept.
    tokens: int = 0


def stage_of(
    settings: Settings,
    task: MaskedLanguageModelling,
    indexed: Mapping[str, IndexedCorpus],
    run: RunFolder,
    start: StoredModel | None,
    started: RunRecord | None,
) -> Stage:
    """A run that has begun keeps its course, and one that stored none began afresh."""
    streamed = streamed_sources(task, indexed)
    shares, sources = shares_of(streamed), [*streamed.values()]
    batch_size = rows_per_update(settings, indexed, shares)
    mixture = {name: shares.get(name, 0.0) for name in indexed}
    own = [indexed[name].corpus for name in streamed]
    if started and started.stage:
        earlier = started.stage.open_corpora(run.path)
        return dataclasses.replace(
            started.stage, mixture=mixture, corpora=_links(earlier + own, run)
        )
    kept = _Inheritance()
    if start and not (started or settings[START_AFRESH]):
        kept = _inheritance(start, task.head, sources)
    course = Course(
        sources, batch_size, kept.place.with_sources(sources, settings.seed, kept.sources)
    )
    links = _links(trained_corpora(start) + own, run)
    return Stage(course, mixture, links, [], kept.updates, kept.tokens)


def _links(trained: Sequence[PreparedCorpus], run: RunFolder) -> list[CorpusLink]:
    return [*{x.fingerprint: CorpusLink.to(x, run.path) for x in trained}.values()]


def _inheritance(start: StoredModel, head: Head, sources: Sequence[Source]) -> _Inheritance:
    """An export has no optimiser and no place in its text, but knows what it has read."""
    history, stages = start.read_history(), start.pretraining_stages
    if not stages:
        return _Inheritance()
    tokens = stages[-1].get("tokens", 0)
    known = _Inheritance(sources=len(start.pretrained_on), tokens=tokens)
    if not (start.run_folder and stages[-1] == history[-1]):
        return known
    run, step = RunFolder(start.run_folder), history[-1]["step"]
    record = run.read()
    course = record.stage.course if record.stage else earlier_course(record, sources)
    place = course.place_after(step) if course else Place()
    if obstacle := _why_no_moments(run, record, step, start, head):
        logger.info(f"The optimiser starts afresh, because {obstacle}.")
        return known._replace(place=place)
    logger.info(f"Going on from {start.name} after {tokens:,} tokens, with its optimiser's state.")
    updates = step + (record.stage.updates_before if record.stage else 0)
    return known._replace(place=place, updates=updates)


def _why_no_moments(
    run: RunFolder, record: RunRecord, step: int, start: StoredModel, head: Head
) -> str | None:
    if record.identity["tokenizer"] != start.tokenizer.fingerprint:
        return "the vocabulary is new"
    if start.head != head:
        return "only one of the two runs predicts next sentences"
    return None if run.checkpoints.has_optimizer(step) else "the checkpoint lacks its state"


def trained_corpora(model: StoredModel | None) -> list[PreparedCorpus]:
    """Of all its stages, as far as they can still be found."""
    if not (model and model.run_folder):
        return []
    stage = RunFolder(model.run_folder).read().stage
    return stage.open_corpora(model.run_folder) if stage else []
