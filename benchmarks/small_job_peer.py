"""The Trainer script of `small_job`. It imports nothing of ours, which would add to its time."""

import collections
import contextlib
import csv
import json
import pathlib
import sys
from typing import Any

import transformers


def train(folder: pathlib.Path) -> float:
    run = json.loads((folder / "run" / "run.json").read_text())
    config, name = run["config"], run["sources"]["init"]
    dev = [*map(json.loads, (folder / "run" / "dev.jsonl").read_text().splitlines())]
    with open(folder / "rows.csv", newline="") as file:
        rows = collections.Counter((x["text"], x["label"]) for x in csv.DictReader(file))
    dev_rows = collections.Counter((x["text"], str(x["label"])) for x in dev)
    assert dev_rows <= rows
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def encoded(rows: collections.Counter) -> list[dict[str, Any]]:
        return [{**tokenizer(text), "label": int(label)} for text, label in rows.elements()]

    trainer = transformers.Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained(name),
        transformers.TrainingArguments(
            folder / "peer",
            max_steps=run["steps"],
            per_device_train_batch_size=config["train.batch_size"],
            learning_rate=config["optimizer.learning_rate"],
            warmup_steps=config["optimizer.warmup"],
            weight_decay=config["optimizer.weight_decay"],
            max_grad_norm=0,
            use_cpu=True,
            bf16="avx512_bf16" in pathlib.Path("/proc/cpuinfo").read_text(),
            eval_strategy="epoch",
            save_strategy="best",
            metric_for_best_model="accuracy",
            save_total_limit=1,
            disable_tqdm=True,
        ),
        train_dataset=encoded(rows - dev_rows),
        eval_dataset=encoded(dev_rows),
        processing_class=tokenizer,
        compute_metrics=lambda x: {"accuracy": (x.predictions.argmax(-1) == x.label_ids).mean()},
    )
    trainer.train()
    return trainer.state.best_metric


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        accuracy = train(pathlib.Path(sys.argv[1]))
    print(json.dumps({"accuracy": accuracy}))
