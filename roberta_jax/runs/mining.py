"""Negatives from a corpus for a run's pairs. The run keeps them, so a resume mines nothing."""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.run_folder import RunFolder, RunRecord
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.cluster import on_every_host, on_leader
from roberta_jax.errors import InputError
from roberta_jax.model.heads.prompts import DOCUMENT, QUERY
from roberta_jax.reading.beir import is_beir, read_corpus
from roberta_jax.reading.pairs import Pair
from roberta_jax.runs.configured import task_for
from roberta_jax.runs.examples import Examples
from roberta_jax.runs.overrides import refuse_keys
from roberta_jax.runs.runtime import make_runtime
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.embed.task import Embed
from roberta_jax.tasks.search.keywords import by_keywords
from roberta_jax.tasks.search.nearest import Compare, by_vectors
from roberta_jax.tasks.search.negatives import (
    Corpus,
    Wanted,
    by_query,
    choose_negatives,
    with_negatives,
)
from roberta_jax.tasks.search.pair_task import PairTask
from roberta_jax.tasks.search.vectors import vectors_of
from roberta_jax.tasks.supervised import default_length
from roberta_jax.text.readers.tables import Source

logger = logging.getLogger(__name__)

KEYWORDS = "bm25"
# The `texts`, and for each pair of `train` and of `dev` the places of its negatives among them.
Mined = dict[str, Any]


def mined_negatives(
    given: Settings,
    examples: Examples,
    data: Source,
    encoding: str,
    start: StoredModel,
    run: RunFolder,
    started: RunRecord | None,
) -> Mined | None:
    """None if the run needs none."""
    if not isinstance(task := task_for(given), PairTask):
        return None
    if not is_beir(data):
        refuse_keys(filter(given.is_set, ["data.corpus_columns"]), "pairs without a corpus")
    wanted = {
        "train": task.wanted_negatives(examples.train),
        "dev": task.wanted_rivals(examples.train, examples.dev),
    }
    if not any(x.hard for x in wanted.values()):
        refuse_keys(filter(given.is_set, ["data.miner"]), "a run that mines no negatives")
    if not any(x.hard + x.at_random for x in wanted.values()):
        return None
    if started:
        keys = {key: given[key] for key in ("data.mined_negatives", "data.miner") if key in given}
        identity = examples.identity | keys
        on_leader("opening the workdir", lambda: run.check_identity(identity, given.defaults))
        return on_leader("reading the run's negatives", run.read_negatives)
    documents = read_corpus(data, task.corpus_columns, encoding) if is_beir(data) else []
    known = [*filter(task.belong_together, (*examples.train, *examples.dev))]
    miner = _Miner(_model(task, start) if any(x.hard for x in wanted.values()) else None, given)
    numbers: dict[str, int] = {}
    mined: Mined = {}
    # Training must not learn that the dev pairs' texts are negatives, unless they are a corpus's.
    for part, sources in (("train", examples.train), ("dev", [*examples.train, *examples.dev])):
        own = [text for pair in sources for text in pair.texts[1:]]
        corpus = Corpus([*(x.text for x in documents if x.text), *own], known)
        pairs = getattr(examples, part)
        found = iter(miner.mine([*filter(task.belong_together, pairs)], corpus, wanted[part]))
        chosen = (next(found) if task.belong_together(pair) else [] for pair in pairs)
        mined[part] = [
            [numbers.setdefault(corpus.texts[at], len(numbers)) for at in places]
            for places in chosen
        ]
    return mined | {"texts": [*numbers]}


def with_mined(examples: Examples, mined: Mined | None) -> Examples:
    if mined is None:
        return examples
    train, dev = (
        with_negatives(getattr(examples, part), mined[part], mined["texts"].__getitem__)
        for part in ("train", "dev")
    )
    return examples._replace(train=train, dev=dev)


def with_stand_ins(given: Settings, rows: list) -> list:
    """For a plan: as many negatives as a run would mine, drawn at random."""
    if not isinstance(task := task_for(given), PairTask):
        return rows
    wanted, corpus = task.wanted_negatives(rows), Corpus([x.texts[1] for x in rows], rows)
    chosen = choose_negatives(rows, corpus, wanted, None, given.seed)
    return with_negatives(rows, chosen, corpus.texts.__getitem__)


def _model(task: PairTask, start: StoredModel) -> StoredModel | None:
    """None stands for BM25."""
    if task.miner == KEYWORDS:
        return None

    def choose() -> StoredModel | None:
        model = open_model(task.miner) if task.miner else start
        if pooling := model.read_pooling():
            return model.for_vectors(pooling)
        if task.miner:
            raise InputError(
                f"data.miner is {task.miner}, which was not trained for vectors. Name a model that "
                f"was, or {KEYWORDS}."
            )
        return None

    return on_every_host("opening the miner", choose)


@dataclasses.dataclass
class _Miner:
    model: StoredModel | None
    settings: Settings
    # A corpus serves both the training and the dev pairs.
    _known: dict[tuple[str, ...], Any] = dataclasses.field(default_factory=dict)

    def mine(self, pairs: Sequence[Pair], corpus: Corpus, wanted: Wanted) -> list[list[int]]:
        compare = None
        if wanted.hard and pairs:
            by = self.model.name if self.model else "BM25"
            logger.info(f"Mining {len(corpus.texts):,} texts for {len(pairs):,} pairs, with {by}.")
            compare = self._compare([*by_query(pairs)], corpus.texts)
        seed = 0 if wanted.are_rivals else self.settings.seed  # Runs share their dev set.
        # Rounding could rank otherwise on another host.
        return on_leader("mining", lambda: choose_negatives(pairs, corpus, wanted, compare, seed))

    def _compare(self, queries: list[str], texts: list[str]) -> Compare:
        if not (model := self.model):
            return by_keywords(queries, texts)
        architecture, head = model.architecture, model.required_head.text_vectors
        assert head is not None
        length = head.max_length or model.config.get("data.max_length")
        length = length or default_length(self.settings.defaults["data.max_length"], architecture)
        # The run's own prompts are for its starting model.
        keys = {} if self.settings["data.miner"] else self.settings.section("data")
        task = Embed(
            name="embed",
            max_length=length,
            head=head,
            query_prompt=keys.get("query_prompt"),
            document_prompt=keys.get("document_prompt"),
        ).cut_to(model.trained_length)
        settings = self.settings.derived({"data.max_length": task.max_length})
        runtime = make_runtime(settings, architecture, head, training=False)
        runner = runtime.prediction_runner(task, model.tokenizer, settings.data.pack)
        stored = on_every_host("reading the miner", lambda: model.parameters)
        parameters = runtime.devices.place_parameters(stored)

        def vectors(own: list[str], side: str) -> Any:
            inputs = [Pair((text,), side=side) for text in own]
            return vectors_of(inputs, runner, parameters, collections.Counter())

        if (key := tuple(texts)) not in self._known:
            self._known = {key: vectors(texts, DOCUMENT)}
        return by_vectors(head.similarity, vectors(queries, QUERY), self._known[key])
