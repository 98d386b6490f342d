"""Fill one mask in one very long text, here and in Transformers, each in a process of its own."""

import argparse
import json
import pathlib
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.cli import process

SIDES = ("roberta_jax", "pytorch")


def make_text(given: argparse.Namespace) -> str:
    tokenizer = open_tokenizer(given.model)
    (ids,) = tokenizer.encode([given.text.read_text("utf-8")], enough=given.tokens)
    room = given.tokens - tokenizer.framing.size(1) - 1
    return f"{tokenizer.decode(ids[:room])} {tokenizer.mask_token}"


def ours(name: str) -> Callable[[str], int]:
    import roberta_jax

    process.set_up_script()
    model = roberta_jax.load(name)
    return lambda text: model.predict(text)[0]["masks"][0][0]["id"]


def pytorch(name: str) -> Callable[[str], int]:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32).eval()

    @torch.inference_mode()
    def fill(text: str) -> int:
        """Like ours, it spares the other tokens the product with the vocabulary."""
        inputs = tokenizer(text, return_tensors="pt")
        hidden = model.model(**inputs).last_hidden_state
        masked = hidden[inputs["input_ids"] == tokenizer.mask_token_id]
        return model.decoder(model.head(masked)).argmax().item()

    return fill


def measure(given: argparse.Namespace) -> dict[str, Any]:
    text, seconds = make_text(given), []
    fill = (ours if given.side == SIDES[0] else pytorch)(given.model)
    for _ in range(1 + given.repeats):
        started = time.perf_counter()
        answer = fill(text)
        seconds.append(round(time.perf_counter() - started, 1))
    return {
        "answer": answer,
        "first_seconds": seconds[0],
        "later_seconds": statistics.median(seconds[1:]),
        "peak_gib": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=pathlib.Path, help="a text file with enough tokens")
    parser.add_argument("--model", default="answerdotai/ModernBERT-base", help="a ModernBERT")
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--side", choices=SIDES, help="measure only this one")
    given = parser.parse_args()
    if given.side:
        print(json.dumps(measure(given)))
        return
    command = [sys.executable, "-m", "benchmarks.long_text", *sys.argv[1:]]
    found = {x: json.loads(subprocess.check_output([*command, f"--side={x}"])) for x in SIDES}
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
