"""The same work in Transformers on PyTorch: autocast, SDPA, fused AdamW, compiled if asked."""

import argparse
import json
import os
import pathlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import torch._inductor.config
import transformers

from benchmarks.work import VOCAB_SIZE, Work, base_config, pretraining_config, random_rows
from roberta_jax.runs.settings import Settings

# The same kind as our side has; PyTorch fails if it lacks that.
DEVICE = os.environ.get("PEER_DEVICE", "cpu")
PREDICTION_BATCH = 32 if DEVICE == "cpu" else 256
PAD = 1
Inputs = dict[str, torch.Tensor]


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
    if side.endswith("by-layer"):
        encoder = model.roberta.encoder
        for layer in encoder.layer:
            layer.compile(dynamic=dynamic)
        # What comes before and after the loop over the layers is still compiled.
        encoder.forward = torch.compiler.disable(encoder.forward)
    return torch.compile(model, dynamic=dynamic, disable=not side.startswith("compiled"))


def updates(
    model: Any, given: argparse.Namespace, dynamic: bool
) -> Callable[[Iterable[Inputs]], float]:
    model = model.to(DEVICE).train()
    adamw = torch.optim.AdamW(model.parameters(), 1e-6, (0.9, 0.98), 1e-6, 0.01, fused=True)
    forward = in_form(model, given.side, dynamic)

    def update(batches: Iterable[Inputs]) -> float:
        for batch in batches:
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
    model = transformers.RobertaForMaskedLM(roberta_config(config))
    update = updates(model, given, dynamic=False)
    return Work(
        lambda: update([batch] * 2),
        lambda: update([batch] * given.steps),
        given.steps * labels.size,
        peak_device_bytes,
    )


def padded(sequences: list[list[int]]) -> Inputs:
    ids = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, sequences)], True, PAD)
    return {"input_ids": ids, "attention_mask": (ids != PAD).long()}


def finetune(given: argparse.Namespace) -> Work:
    ids = json.loads(pathlib.Path(given.scratch, "batches.json").read_text())
    batches = [padded(batch) | {"labels": torch.arange(len(batch)) % 2} for batch in ids]
    by_length = sorted(batches, key=lambda batch: batch["input_ids"].shape[1])
    update = updates(base_classifier(given), given, dynamic=True)
    return Work(
        lambda: update([by_length[-1], by_length[0], by_length[len(ids) // 2]]),
        lambda: update(batches),
        sum(len(sequence) for batch in ids for sequence in batch),
        peak_device_bytes,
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


def save_classifier(given: argparse.Namespace) -> None:
    """A random one, for our side to load."""
    folder = f"{given.scratch}/model"
    base_classifier(given).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(given.tokenizer).save_pretrained(folder)
