"""The recipe of `benchmarks.reading_samples race` in PyTorch, on the sample that it wrote."""

import argparse
import json
import pathlib
import random
from typing import Any

import torch
import transformers

BATCH_SIZE, RATE, WARMUP, MAX_LENGTH = 8, 1e-5, 0.06, 512


def read(path: pathlib.Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [*map(json.loads, lines)]


def inputs(row: dict[str, Any], tokenizer: Any) -> dict[str, torch.Tensor]:
    """One question at a time, so that there is next to no padding."""
    question = row["question"] if "_" in row["question"] else f"{row['question']} _"
    statements = [" ".join(question.replace("_", option).split()) for option in row["options"]]
    encoded = tokenizer(
        statements,
        [" ".join(row["context"].split())] * len(statements),
        truncation="only_second",
        max_length=MAX_LENGTH,
        padding=True,
        return_tensors="pt",
    )
    return {name: x[None] for name, x in encoded.items()} | {
        "labels": torch.tensor([row["answer"]])
    }


def train(model: Any, tokenizer: Any, rows: list[dict[str, Any]], bfloat16: bool) -> None:
    updates = len(rows) // BATCH_SIZE
    optimizer = torch.optim.AdamW(
        model.parameters(), RATE, betas=(0.9, 0.98), eps=1e-6, weight_decay=0.1, fused=True
    )
    schedule = transformers.get_linear_schedule_with_warmup(
        optimizer, round(WARMUP * updates), updates
    )
    model.train()
    for update in range(updates):
        total = 0.0
        for row in rows[update * BATCH_SIZE : (update + 1) * BATCH_SIZE]:
            with torch.autocast("cpu", enabled=bfloat16):
                loss = model(**inputs(row, tokenizer)).loss / BATCH_SIZE
            loss.backward()
            total += loss.item()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        print(json.dumps({"step": update + 1, "loss": total}), flush=True)


@torch.inference_mode()
def accuracy(model: Any, tokenizer: Any, rows: list[dict[str, Any]]) -> float:
    model.eval()
    chosen = (model(**inputs(row, tokenizer)).logits.argmax().item() for row in rows)
    return sum(choice == row["answer"] for choice, row in zip(chosen, rows, strict=True)) / len(
        rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=pathlib.Path, help="with train.jsonl and dev.jsonl")
    parser.add_argument("--init", default="FacebookAI/roberta-base")
    parser.add_argument("--bfloat16", action="store_true", help="train in mixed precision")
    given = parser.parse_args()
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.init)
    model = transformers.AutoModelForMultipleChoice.from_pretrained(given.init)
    rows = read(given.workdir / "train.jsonl")
    random.Random(0).shuffle(rows)
    train(model, tokenizer, rows, given.bfloat16)
    print(json.dumps({"accuracy": accuracy(model, tokenizer, read(given.workdir / "dev.jsonl"))}))


if __name__ == "__main__":
    main()
