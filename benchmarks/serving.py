"""An export's speed in JAX, ONNX Runtime and int8, beside PyTorch and plain dynamic int8.

Run it on an idle machine. Each measurement has a process of its own, and the sides alternate.
"""

import argparse
import json
import os
import pathlib
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

# A key of JAX's makes it run a folder that has ONNX files.
OURS: dict[str, dict[str, Any]] = {
    "jax": {"overrides": {"train.precision": "float32"}},
    "onnx": {},
    "int8": {"int8": True},
}
FLAGS = {"jax": ["--config.train.precision=float32"], "onnx": [], "int8": ["--int8"]}
PYTORCH, DYNAMIC = ("pytorch", "pytorch-compiled"), "dynamic-int8"
COLUMNS = {"SST-2": ["sentence"], "QNLI": ["question", "sentence"], "STS-B": ["sentence1"]}
PEER_BATCH = 32
Texts = list[tuple[str, ...]]
Answer = Callable[[Texts], Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=("one-text", "batches", "start"))
    parser.add_argument("export", help="of a classifier or an embedder, made with --int8")
    parser.add_argument("data", help=f"the folder of {', '.join(COLUMNS)}, for its dev set")
    parser.add_argument("--examples", type=int, help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sides", nargs="+", choices=(*OURS, *PYTORCH, DYNAMIC))
    parser.add_argument("--side", help=argparse.SUPPRESS)
    return parser.parse_args()


def read_texts(given: argparse.Namespace) -> Texts:
    folder = pathlib.Path(given.data)
    header, *lines = (folder / "dev.tsv").read_text().splitlines()
    rows = (dict(zip(header.split("\t"), line.split("\t"), strict=False)) for line in lines)
    return [tuple(row[x] for x in COLUMNS[folder.name]) for row in rows][: given.examples]


def embeds(export: str) -> bool:
    return pathlib.Path(export, "1_Pooling").exists()


def ours(export: str, side: str) -> Answer:
    import roberta_jax

    model = roberta_jax.load(export, **OURS[side])
    if embeds(export):
        return lambda texts: model.embed([text for (text,) in texts])
    return lambda texts: model.predict([x if len(x) > 1 else x[0] for x in texts])


def in_sorted_batches(export: str, run: Callable[[dict[str, Any]], Any]) -> Answer:
    """With less work around the model than Transformers' tokenizer or pipeline would have."""
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{export}/tokenizer.json")
    tokenizer.enable_truncation(512)
    pad = json.loads(pathlib.Path(export, "config.json").read_text())["pad_token_id"]
    names = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def answer(texts: Texts) -> None:
        encoded = tokenizer.encode_batch([x if len(x) > 1 else x[0] for x in texts])
        encoded.sort(key=len, reverse=True)
        for first in range(0, len(encoded), PEER_BATCH):
            batch = encoded[first : first + PEER_BATCH]
            for row in batch:
                row.pad(len(batch[0]), pad_id=pad)
            run({name: np.array([getattr(x, y) for x in batch]) for name, y in names.items()})

    return answer


def pytorch(export: str, side: str) -> Answer:
    import torch
    import torch._inductor.config
    import transformers

    from roberta_jax.devices.cpu_memory import keep_freed_memory

    keep_freed_memory()
    kind = "AutoModel" if embeds(export) else "AutoModelForSequenceClassification"
    model = getattr(transformers, kind).from_pretrained(export).eval()
    has_segments = getattr(model.config, "type_vocab_size", 0) > 1
    torch._inductor.config.freezing = True  # Lets the compiler pack the weights once.
    forward = torch.compile(model, dynamic=True, disable=side == "pytorch")

    @torch.no_grad()
    def run(inputs: dict[str, Any]) -> Any:
        if not has_segments:
            del inputs["token_type_ids"]
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        output, mask = forward(**tensors)[0], tensors["attention_mask"][..., None]
        return ((output * mask).sum(1) / mask.sum(1) if output.ndim == 3 else output).numpy()

    return in_sorted_batches(export, run)


def dynamic_int8(export: str, side: str) -> Answer:
    """With the two options that keep it accurate, and safe on every CPU."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    from roberta_jax.inference.onnx_runner import open_graph

    graph = onnx.load(f"{export}/onnx/model.onnx")
    names, output = [x.name for x in graph.graph.input], graph.graph.output[-1].name
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "model.onnx")
        quantize_dynamic(graph, path, per_channel=True, reduce_range=True)
        run = open_graph(path)
    return in_sorted_batches(export, lambda inputs: run([output], {x: inputs[x] for x in names}))


def seconds_for_each(given: argparse.Namespace) -> float:
    """Of the second pass over the texts, so that nothing is left to compile."""
    make = ours if given.side in OURS else pytorch if given.side in PYTORCH else dynamic_int8
    answer, texts = make(given.export, given.side), read_texts(given)
    calls = [[text] for text in texts] if given.case == "one-text" else [texts]
    for _ in range(2):
        started = time.perf_counter()
        for call in calls:
            answer(call)
    return (time.perf_counter() - started) / len(texts)


def seconds_to_first_answer(given: argparse.Namespace, side: str) -> float:
    """CPU time of the whole command, when it runs for the second time."""
    command = [sys.executable, "-m", "roberta_jax", "predict", given.export, *FLAGS[side]]
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, input=read_texts(given)[0][0].encode(), **_QUIETLY)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


_QUIETLY: dict[str, Any] = {"check": True, "capture_output": True}


def measure(given: argparse.Namespace, side: str) -> float:
    if given.case == "start":
        return seconds_to_first_answer(given, side)
    command = [sys.executable, "-m", "benchmarks.serving", *sys.argv[1:], f"--side={side}"]
    return float(subprocess.check_output(command).splitlines()[-1])


def compare(given: argparse.Namespace) -> dict[str, Any]:
    sides = given.sides or [*OURS, *(() if given.case == "start" else (*PYTORCH, DYNAMIC))]
    times: dict[str, list[float]] = {side: [] for side in sides}
    for side in sides * given.rounds:
        times[side].append(measure(given, side))
        print(side, times[side][-1], file=sys.stderr, flush=True)
    peers = [x for x in sides if x in PYTORCH] or sides[:1]
    peer = min(peers, key=lambda side: statistics.median(times[side]))
    summary: dict[str, Any] = {"beside": peer}
    for side, own in times.items():
        ratios = [theirs / ours for theirs, ours in zip(times[peer], own, strict=True)]
        summary[side] = {
            "milliseconds": round(1000 * statistics.median(own), 2),
            "ratio": round(statistics.median(ratios), 2),
            "range": [round(min(ratios), 2), round(max(ratios), 2)],
        }
    return summary


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    arguments = parse_arguments()
    print(seconds_for_each(arguments) if arguments.side else json.dumps(compare(arguments)))
