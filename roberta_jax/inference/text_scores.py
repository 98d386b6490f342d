"""A masked language model's loss on a text. Process 0 reads it, and sends the others its tokens."""

import logging
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.corpus.prepare import prepare_corpus
from roberta_jax.corpus.prepared import PreparedCorpus, is_prepared
from roberta_jax.corpus.scored_rows import training_shards
from roberta_jax.corpus.shard import Shard
from roberta_jax.corpus.sources import RawText
from roberta_jax.devices.cluster import from_leader, on_leader
from roberta_jax.errors import InputError
from roberta_jax.inference.predictor import Predictor
from roberta_jax.runs.earlier_stage import trained_corpora
from roberta_jax.runs.pretraining_data import prepared_reading
from roberta_jax.storage import Path
from roberta_jax.tasks.mlm import corpora
from roberta_jax.tasks.mlm.corpora import Source, Sources
from roberta_jax.tasks.mlm.held_out import TrainingText, held_out_part, whole_text
from roberta_jax.tasks.mlm.pooling import mixed_counts, pooled
from roberta_jax.tasks.mlm.scorer import MaskedLMScorer
from roberta_jax.tasks.mlm.task import MaskedLanguageModelling

logger = logging.getLogger(__name__)

SPLITS = ("validation", "train", "all")


def score_text(
    predictor: Predictor, data: Sequence[str], split: str | None, encoding: str
) -> dict[str, Any]:
    """Without a split: new raw text is scored whole, and anything else on its held-out part."""
    if split not in (None, *SPLITS):
        raise InputError(f"--split is {split!r}; for text, choose {', '.join(SPLITS)}.")
    model, task = predictor.model, predictor.task
    assert isinstance(task, MaskedLanguageModelling)
    # Refuses a key that would do nothing.
    prepared_reading(predictor.settings, task.reader.open(data, encoding).values())

    earlier = on_leader("listing its corpora", lambda: trained_corpora(model))

    def read() -> tuple[Sources, dict[str, str], dict[str, float]]:
        known = model.pretrained_on
        found = task.reader.open_as_known(data, encoding, known)
        sources = {name: corpora.in_known_edition(x, known) for name, x in found.items()}
        if split != "all":
            sources = {name: _as_grown(name, x, model, earlier) for name, x in sources.items()}
        splits = {name: _split_of(name, x, split, known) for name, x in sources.items()}
        return sources, splits, _trained_shares(model, sources)

    sources, splits, shares = on_leader("reading the data", read)
    trained = TrainingText([] if split in ("all", "train") else earlier)
    score = _scorer(predictor, task)
    with tempfile.TemporaryDirectory() as scratch:

        def prepare() -> tuple[Sources, Any]:
            found = {
                name: x if splits[name] == "all" else _prepared(x, model, earlier, Path(scratch))
                for name, x in sources.items()
            }
            counts = [x.token_counts for x in found.values() if isinstance(x, PreparedCorpus)]
            if len(counts) < len(found):
                return found, None
            return found, mixed_counts(counts, [*shares.values()] or [x.sum() for x in counts])

        texts, counts = on_leader("preparing the data", prepare)
        by_source = {}
        for name, text in texts.items():
            shards = from_leader("reading", _shards(name, text, splits[name], model, trained))
            by_source[name] = score(predictor.device_parameters, shards, counts)
    seen = on_leader("counting documents", lambda: sum(trained.seen.values()))
    if seen and not any(own["examples"] for own in by_source.values()):
        raise InputError(
            "The model trained on all of this text. To score it anyway, give --split all."
        )
    may_be_seen = split not in ("all", "train") and _has_unsearchable_text(model, earlier)
    if may_be_seen and "all" in splits.values():
        logger.warning(
            f"{model.name} has no record of the documents that it was pretrained on, so any that "
            "are in this text count in the score. A run beside its corpora leaves them out."
        )
    sizes = {name: own["masked_tokens"] or 1e-9 for name, own in by_source.items()}
    return {
        "split": " and ".join(sorted(set(splits.values()))),
        **pooled(by_source, shares or sizes),
        **({"seen_in_training": seen or None} if seen or may_be_seen else {}),
    }


def _has_unsearchable_text(model: StoredModel, earlier: Sequence[PreparedCorpus]) -> bool:
    """As an export has, and a run whose corpus is gone or has no keys."""
    searchable = {corpus.digest for corpus in earlier if corpus.has_keys}
    return any(
        share and digest not in searchable
        for stage in model.pretraining_stages
        for digest, share in _shares_by_digest(stage).items()
    )


def _shares_by_digest(stage: Mapping[str, Any]) -> dict[str, float]:
    """A stage that recorded no mixture trained on all its sources."""
    shares = stage.get("mixture", {}).values() or [1.0] * len(stage.get("digests", ()))
    return dict(zip(stage.get("digests", ()), shares, strict=False))


def _as_grown(
    name: str, source: Source, model: StoredModel, earlier: Sequence[PreparedCorpus]
) -> Source:
    """Only a corpus to which files were added knows what it holds out of its raw text."""
    if all(source.digest not in stage.get("grown_texts", ()) for stage in model.read_history()):
        return source
    if found := next((x for x in earlier if x.manifest.grown_text == source.digest), None):
        return found if found.manifest.tokenizer == model.tokenizer.fingerprint else source
    raise InputError(f"The model was trained on {name}. Give its prepared corpus, or --split all.")


def _split_of(name: str, source: Source, asked: str | None, known: Collection[str]) -> str:
    is_trained = source.digest in known
    if is_trained and asked != "validation":
        outcome = "so this score flatters it" if asked else "so only its held-out part is scored"
        logger.warning(f"The model was trained on {name}, {outcome}.")
    if asked == "all" and isinstance(source, PreparedCorpus):
        raise InputError("A prepared corpus has the splits validation and train.")
    return asked or ("all" if isinstance(source, RawText) and not is_trained else "validation")


def _trained_shares(model: StoredModel, sources: Sources) -> dict[str, float]:
    """Those of its last stage, if all the sources were that stage's. Otherwise empty."""
    last = model.read_history()[-1] if model.read_history() else {}
    by_digest = _shares_by_digest(last) if "mixture" in last else {}
    if not all(source.digest in by_digest for source in sources.values()):
        return {}
    shares = {name: by_digest[source.digest] for name, source in sources.items()}
    return shares if any(shares.values()) else {}


def _scorer(predictor: Predictor, task: MaskedLanguageModelling) -> MaskedLMScorer:
    runtime, given = predictor.runtime, predictor.settings.given
    rows = task.largest_shape(predictor.settings.train.batch_size, runtime.capacity).rows
    is_asked = "data.mask_rate" in given and "data.scoring_mask_rate" not in given
    masker = (task.masker if is_asked else task.scoring_masker)(predictor.model.tokenizer)
    return MaskedLMScorer(runtime.model, runtime.devices, masker, task.row_format, rows)


def _prepared(
    source: Source, model: StoredModel, earlier: Sequence[PreparedCorpus], scratch: Path
) -> PreparedCorpus:
    if isinstance(source, PreparedCorpus):
        corpora.check_tokenizer(source, model.tokenizer)
        return source
    name = corpora.prepared_name(source, model.tokenizer)
    if found := next((corpus for corpus in earlier if corpus.fingerprint == name), None):
        return found
    if model.run_folder and is_prepared(own := model.run_folder / "prepared" / name):
        return PreparedCorpus(own)
    return prepare_corpus(source, model.tokenizer, scratch / name)


def _shards(
    name: str, text: Source, split: str, model: StoredModel, trained: TrainingText
) -> Iterator[Shard]:
    if isinstance(text, PreparedCorpus) and split == "train":
        yield from training_shards(text)
        return
    parts = whole_text(text, model.tokenizer) if isinstance(text, RawText) else held_out_part(text)
    for part in parts:
        yield from trained.unseen({name: [part]})[name]
