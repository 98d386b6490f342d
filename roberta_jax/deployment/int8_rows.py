"""The labelled examples on which int8 is scored."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from roberta_jax.errors import InputError
from roberta_jax.inference.predictor import Predictor
from roberta_jax.inference.search_scores import read_search, score_collection
from roberta_jax.inference.searching import USUAL_CANDIDATES, Searcher
from roberta_jax.reading.beir import is_beir
from roberta_jax.reading.pairs import Pair
from roberta_jax.reading.summary import show
from roberta_jax.runs.dev_set import DEV_FILE
from roberta_jax.runs.examples import read
from roberta_jax.tasks.search.pair_task import PairTask
from roberta_jax.tasks.search.scores import NDCG
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.readers.tables import Source
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

FEWEST_EXAMPLES = 20
# With fewer, a single example is worth more than the half point that int8 may lose.
ENOUGH_EXAMPLES = 200


class Int8Rows(NamedTuple):
    examples: Sequence[Any]
    metric: str
    score: Callable[[Predictor], dict[str, Any]]  # As `evaluate` would.


def rows_for_int8(predictor: Predictor, data: Source | None, encoding: str) -> Int8Rows:
    model, task = predictor.model, predictor.task
    if not isinstance(task, Supervised):
        raise InputError(f"--int8 is for fine-tuned models, and {model.name} is not one.")
    if predictor.settings.task_class:
        raise InputError("A task of your own runs in JAX, so int8 cannot be scored. Use --onnx.")
    if data is None:
        if not (model.run_folder and (model.run_folder / DEV_FILE).exists()):
            raise InputError(
                f"--int8 is scored before it is kept, and {model.name} has no {DEV_FILE}. Give "
                "labelled examples with --data, as for `evaluate`."
            )
        data = str(model.run_folder / DEV_FILE)
    is_search = isinstance(task, PairTask) and is_beir(data)
    rows = (_queries if is_search else _examples)(predictor, data, encoding)
    count = counted(len(rows.examples), "example")
    if len(rows.examples) < FEWEST_EXAMPLES:
        raise InputError(
            f"{data} has {count}, too few to score int8 on. Give at least {FEWEST_EXAMPLES} with "
            f"--data, and better {ENOUGH_EXAMPLES}."
        )
    if len(rows.examples) < ENOUGH_EXAMPLES:
        logger.warning(
            f"On {count}, what int8 loses is a rough figure. Give at least {ENOUGH_EXAMPLES} "
            "with --data."
        )
    return rows


def _examples(predictor: Predictor, data: Source, encoding: str) -> Int8Rows:
    assert isinstance(task := predictor.task, Supervised)
    show(reading := read(task.reader, data, "dev", encoding))
    examples = reading.examples
    task.check_scorable(examples, predictor.model.tokenizer)
    if not task.reader.is_labelled(examples):
        raise InputError(f"{data} has no labels to score int8 by.")
    # Rows that float32 gets wrong anyway would hide what int8 loses.
    if task.reader.known_labels and (unknown := task.reader.unknown_labels(examples)):
        label, place = next(iter(unknown.items()))
        raise InputError(f"{place}: the model has no label {label!r}, so it cannot score int8.")
    return Int8Rows(examples, task.judged_on(examples).metric, lambda x: x.score(examples).scores)


def _queries(predictor: Predictor, data: Source, encoding: str) -> Int8Rows:
    """Each query is an example, with one of its judged documents."""

    def searcher(model: Predictor) -> Searcher:
        if model.model.can_rerank:
            return Searcher(None, model, USUAL_CANDIDATES)
        return Searcher(model, None, USUAL_CANDIDATES)

    collection = read_search(searcher(predictor), data, None, None, encoding)
    queries, documents = collection.queries, collection.documents
    pairs = {
        x.query: Pair((queries[x.query].text, documents[x.document].text))
        for x in collection.judgements
        if x.query in collection.grades and collection.has_text(x.document)
    }
    return Int8Rows([*pairs.values()], NDCG, lambda x: score_collection(searcher(x), collection))
