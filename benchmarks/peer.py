"""The same work in Transformers on PyTorch: autocast, SDPA, fused AdamW, compiled if asked."""

import argparse
import itertools
import json
import os
import pathlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import torch._inductor.config
import transformers
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers.modeling_outputs import MaskedLMOutput

from benchmarks.work import (
    VOCAB_SIZE,
    Work,
    base_config,
    pretraining_config,
    random_rows,
    sentences,
)
from roberta_jax.runs.settings import Settings

# The same kind as our side has; PyTorch fails if it lacks that.
DEVICE = os.environ.get("PEER_DEVICE", "cpu")
PREDICTION_BATCH = 32 if DEVICE == "cpu" else 256
# A batch is sorted by length and divided, where less padding repays that.
SQUAD_MICRO_BATCHES, GLUE_MICRO_BATCHES = (6, 2) if DEVICE == "cpu" else (1, 1)
PAD = 1
Inputs = dict[str, Tensor]


def roberta_config(ours: Settings, **settings: Any) -> transformers.RobertaConfig:
    return transformers.RobertaConfig(
        vocab_size=VOCAB_SIZE,
        num_hidden_layers=ours["model.layers"],
        hidden_size=ours["model.hidden_size"],
        num_attention_heads=ours["model.heads"],
        intermediate_size=ours["model.feed_forward_size"],
        hidden_dropout_prob=ours.model.dropout,
        attention_probs_dropout_prob=ours.model.attention_dropout,
        max_position_embeddings=514,
        type_vocab_size=1,
        attn_implementation="sdpa",
        **settings,
    )


def modernbert_config(ours: Settings, all_logits: bool) -> transformers.ModernBertConfig:
    return transformers.ModernBertConfig(
        vocab_size=ours["tokenizer.vocab_size"],
        num_hidden_layers=ours["model.layers"],
        hidden_size=ours["model.hidden_size"],
        num_attention_heads=ours["model.heads"],
        intermediate_size=ours["model.feed_forward_size"],
        pad_token_id=PAD,
        sparse_prediction=not all_logits,
        attn_implementation="sdpa",
    )


class MaskedOnlyRoberta(transformers.RobertaForMaskedLM):
    """Scores only the masked tokens, as our side and fairseq do."""

    def forward(self, input_ids: Tensor, positions: Tensor, targets: Tensor) -> MaskedLMOutput:
        hidden = self.roberta(input_ids).last_hidden_state
        logits = self.lm_head(hidden.take_along_dim(positions[..., None], dim=1))
        return MaskedLMOutput(cross_entropy(logits.flatten(0, 1), targets.flatten()))


def base_classifier(given: argparse.Namespace) -> transformers.PreTrainedModel:
    config = roberta_config(base_config(given))
    return transformers.RobertaForSequenceClassification(config)


def on_device(batch: Inputs) -> Inputs:
    if DEVICE == "cpu":
        return batch
    return {name: x.pin_memory().to(DEVICE, non_blocking=True) for name, x in batch.items()}


def peak_device_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else None


def in_form(model: Any, side: str, dynamic: bool) -> Any:
    if side.endswith("by-layer") and isinstance(model, transformers.ModernBertForMaskedLM):
        for layer in model.model.layers:
            layer.compile(dynamic=dynamic)
        return model
    if side.endswith("by-layer"):
        encoder = model.roberta.encoder
        for layer in encoder.layer:
            layer.compile(dynamic=dynamic)
        # What comes before and after the loop over the layers is still compiled.
        encoder.forward = torch.compiler.disable(encoder.forward)
    return torch.compile(model, dynamic=dynamic, disable=not side.startswith("compiled"))


def updates(
    model: Any, given: argparse.Namespace, dynamic: bool
) -> Callable[[Iterable[list[Inputs]]], float]:
    model = model.to(DEVICE).train()
    adamw = torch.optim.AdamW(model.parameters(), 1e-6, (0.9, 0.98), 1e-6, 0.01, fused=True)
    forward = in_form(model, given.side, dynamic)

    def update(batches: Iterable[list[Inputs]]) -> float:
        for micro_batches in batches:
            for batch in micro_batches:
                with torch.autocast(DEVICE, torch.bfloat16, enabled=given.precision == "bfloat16"):
                    loss = forward(**on_device(batch)).loss
                loss.backward()
            adamw.step()
            adamw.zero_grad()
        return loss.item()

    return update


def pretrain(given: argparse.Namespace) -> Work:
    config = pretraining_config(given)
    rows = random_rows(config)
    labels = np.full(rows["input_ids"].shape, -100)
    np.put_along_axis(labels, rows["positions"], rows["targets"], axis=1)
    batch = {"input_ids": torch.tensor(rows["input_ids"]).long(), "labels": torch.tensor(labels)}
    if config["model.modern_layers"]:
        model = transformers.ModernBertForMaskedLM(modernbert_config(config, given.all_logits))
    elif given.all_logits:
        model = transformers.RobertaForMaskedLM(roberta_config(config))
    else:
        model = MaskedOnlyRoberta(roberta_config(config))
        batch = {x: torch.tensor(rows[x]).long() for x in ("input_ids", "positions", "targets")}
    update = updates(model, given, dynamic=False)
    return Work(
        lambda: update([[batch]] * 2),
        lambda: update([[batch]] * given.steps),
        given.steps * labels.size,
        peak_device_bytes,
    )


def padded(sequences: list[list[int]]) -> Inputs:
    ids = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, sequences)], True, PAD)
    return {"input_ids": ids, "attention_mask": (ids != PAD).long()}


def finetune(given: argparse.Namespace) -> Work:
    ids = json.loads(pathlib.Path(given.scratch, "batches.json").read_text())
    targets: tuple[str, ...]
    if given.task.startswith("squad"):
        model = transformers.RobertaForQuestionAnswering(roberta_config(base_config(given)))
        targets, parts = ("start_positions", "end_positions"), SQUAD_MICRO_BATCHES
    else:
        model, targets, parts = base_classifier(given), ("labels",), GLUE_MICRO_BATCHES

    def micro_batches(batch: list[list[int]]) -> list[Inputs]:
        batch, size = sorted(batch, key=len), len(batch) // parts
        labels = dict.fromkeys(targets, torch.arange(size) % 2)
        return [padded(batch[at : at + size]) | labels for at in range(0, len(batch), size)]

    batches = [*map(micro_batches, ids)]
    by_length = sorted(itertools.chain(*batches), key=lambda batch: batch["input_ids"].shape[1])
    update = updates(model, given, dynamic=True)
    tokens = sum(len(sequence) for batch in ids for sequence in batch)
    return Work(
        lambda: update([[by_length[at]] for at in (-1, 0, len(by_length) // 2)]),
        lambda: update(batches),
        tokens,
        peak_device_bytes,
        padding=1 - tokens / sum(batch["input_ids"].numel() for batch in by_length),
    )


def predict(given: argparse.Namespace) -> Work:
    texts = json.loads(pathlib.Path(given.scratch, "texts.json").read_text())
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.tokenizer)
    model = base_classifier(given).to(DEVICE, getattr(torch, given.precision)).eval()
    torch._inductor.config.freezing = True  # Lets the compiler pack the weights once.
    forward = in_form(model, given.side, dynamic=True)

    def encode() -> list[list[int]]:
        columns = map(list, zip(*texts, strict=True))
        return sorted(tokenizer(*columns, truncation=True).input_ids, key=len, reverse=True)

    @torch.no_grad()
    def classify(ids: list[list[int]]) -> list[list[float]]:
        batches = (
            padded(ids[at : at + PREDICTION_BATCH]) for at in range(0, len(ids), PREDICTION_BATCH)
        )
        logits = [forward(**on_device(one)).logits for one in batches]
        return torch.cat(logits).float().softmax(-1).tolist()

    return Work(
        lambda: classify(encode()[::16]),
        lambda: classify(encode()),
        sum(map(len, encode())),
        peak_device_bytes,
    )


def embed(given: argparse.Namespace) -> Work:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(given.model, device=DEVICE).to(getattr(torch, given.precision))
    torch._inductor.config.freezing = True
    if given.side.startswith("compiled"):
        model[0].auto_model.forward = torch.compile(model[0].auto_model.forward, dynamic=True)
    texts = sentences(given)

    def encode() -> Any:
        return model.encode(texts, batch_size=4 * PREDICTION_BATCH)

    tokens = sum(map(len, model.tokenizer(texts).input_ids))
    return Work(encode, encode, tokens, peak_device_bytes)


def save_classifier(given: argparse.Namespace) -> None:
    """A random one, for our side to load."""
    folder = f"{given.scratch}/model"
    base_classifier(given).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(given.tokenizer).save_pretrained(folder)
