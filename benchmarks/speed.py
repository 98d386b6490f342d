"""Tokens/s beside Transformers on PyTorch. Run it on an idle machine.

Each measurement has a process of its own. The first round tries every form of the peer, and later
rounds alternate between our side and the fastest of them.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

from roberta_jax.cli import process
from roberta_jax.devices import cpu_memory
from roberta_jax.runs.overrides import PRECISIONS

OURS = "roberta_jax"
# The command line tunes its allocator, so the peer runs with and without that.
PEERS = ("eager", "eager-tuned", "compiled", "compiled-tuned")
# Compiles one layer for all, which takes a fraction of the time. It is tuned too.
QUICK_PEER = "compiled-by-layer"
Figures = dict[str, Any]


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--rounds", type=int, default=5)
    common.add_argument(
        "--peers",
        nargs="*",
        choices=(*PEERS, QUICK_PEER),
        help="default: the first four; on a TPU none",
    )
    common.add_argument(
        "--precision", choices=PRECISIONS, default="auto", help="auto: bfloat16 where it is fast"
    )
    common.add_argument("--side", help=argparse.SUPPRESS)
    common.add_argument("--scratch", help=argparse.SUPPRESS)
    parser = argparse.ArgumentParser(description=__doc__)
    cases = parser.add_subparsers(dest="case", required=True)
    pretrain = cases.add_parser("pretrain", parents=[common], help="needs no data or download")
    pretrain.add_argument("--preset", default="pretrain:base")
    pretrain.add_argument("--rows", type=int, default=4)
    pretrain.add_argument("--length", type=int, default=512)
    pretrain.add_argument("--steps", type=int, default=3, help="timed, after two that are not")
    pretrain.add_argument(
        "--all-logits",
        action="store_true",
        help="the peer scores every token, as Transformers does by default, not only the masked",
    )
    finetune = cases.add_parser("finetune", parents=[common], help="on GLUE or SQuAD v1")
    finetune.add_argument("--steps", type=int, default=12)
    predict = cases.add_parser("predict", parents=[common], help="on a GLUE dev set")
    predict.add_argument("--examples", type=int, help="default: all")
    for case, task in ((finetune, "glue:mrpc"), (predict, "glue:qnli")):
        case.add_argument("data", help="the task's folder or file")
        case.add_argument("--task", default=task)
        case.add_argument("--tokenizer", default="FacebookAI/roberta-base")
    for case in (pretrain, finetune, predict):
        case.add_argument("--layers", type=int, help="fewer than the model has, for a rehearsal")
    embed = cases.add_parser("embed", parents=[common], help="beside sentence-transformers")
    embed.add_argument("data", help="STS-B's folder, whose dev set has the sentences")
    embed.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    return parser.parse_args(words)


def describe_machine(given: argparse.Namespace) -> Figures:
    import jax

    from benchmarks import ours
    from roberta_jax.devices.hardware import has_fast_bfloat16

    if given.case == "predict":
        from benchmarks import peer

        peer.save_classifier(given)
    device = jax.devices()[0]
    precision = given.precision
    if precision == "auto":
        precision = "bfloat16" if has_fast_bfloat16(device) else "float32"
    ceiling = round(ours.product_ceiling(precision) / 1e9)
    return {"device": device.device_kind, "precision": precision, "ceiling_gflops": ceiling}


def measure(given: argparse.Namespace) -> Figures:
    if given.side == OURS:
        from benchmarks import ours

        work = getattr(ours, given.case)(given)
    else:
        from benchmarks import peer

        work = getattr(peer, given.case)(given)
    started = time.perf_counter()
    work.warm_up()
    warmed = time.perf_counter()
    work.run()
    speed = work.tokens / (time.perf_counter() - warmed)
    peak = work.peak_device_bytes() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        "tokens_per_second": speed,
        "warm_up_seconds": warmed - started,
        "peak_gib": peak / 2**30,
        "padding": work.padding,
        "flops": work.flops_per_token and speed * work.flops_per_token,
    }


def run_side(given: argparse.Namespace) -> Figures:
    process.set_up_process()
    if given.side.endswith("-tuned") or given.side == QUICK_PEER:
        cpu_memory.keep_freed_memory()
    if given.side in (OURS, "machine"):
        process.tune_for_cpu()
        process.set_up_jax()
    return describe_machine(given) if given.side == "machine" else measure(given)


def in_own_process(side: str, scratch: str, *flags: str) -> Figures:
    """Both compilers start with an empty cache, and keep it for the later rounds."""
    caches = {
        "JAX_COMPILATION_CACHE_DIR": f"{scratch}/jax",
        "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/torch",
    }
    command = [sys.executable, "-m", "benchmarks.speed", *sys.argv[1:], *flags]
    output = subprocess.check_output(
        [*command, f"--side={side}", f"--scratch={scratch}"], env=caches | os.environ
    )
    figures = json.loads(output.splitlines()[-1])
    print(side, figures, file=sys.stderr, flush=True)
    return figures


def median(runs: list[Figures], name: str = "tokens_per_second") -> float:
    return statistics.median(run[name] for run in runs)


def compare(given: argparse.Namespace, scratch: str) -> Figures:
    summary = in_own_process("machine", scratch)
    precision = f"--precision={summary['precision']}"
    os.environ["PEER_DEVICE"] = "cpu" if summary["device"] == "cpu" else "cuda"
    default = () if summary["device"].startswith("TPU") else PEERS
    peers = default if given.peers is None else given.peers
    runs = {OURS: [in_own_process(OURS, scratch, precision)]}
    for side in peers:
        # A peer that cannot run here has said why, and our own figure still counts.
        with contextlib.suppress(subprocess.CalledProcessError):
            runs[side] = [in_own_process(side, scratch, precision)]
    peers = [side for side in peers if side in runs]
    best = sorted(peers, key=lambda side: median(runs[side]))[-1:]
    for side in (OURS, *best) * (given.rounds - 1):
        runs[side].append(in_own_process(side, scratch, precision))
    for side, found in runs.items():
        summary[side] = {
            "tokens_per_second": round(median(found)),
            "peak_gib": round(median(found, "peak_gib"), 2),
            "cold_warm_up_seconds": round(found[0]["warm_up_seconds"]),
        }
        if found[0]["padding"] is not None:
            summary[side]["padding"] = round(found[0]["padding"], 3)
    if runs[OURS][0]["flops"]:
        share = median(runs[OURS], "flops") / 1e9 / summary["ceiling_gflops"]
        summary["share_of_ceiling"] = round(share, 2)
    if peers:
        ratios = [
            ours["tokens_per_second"] / theirs["tokens_per_second"]
            for ours, theirs in zip(runs[OURS], runs[best[0]], strict=True)
        ]
        summary["ratio"] = round(statistics.median(ratios), 2)
        summary["ratio_range"] = [round(min(ratios), 2), round(max(ratios), 2)]
    return summary


if __name__ == "__main__":
    arguments = parse_arguments(sys.argv[1:])
    if arguments.side:
        print(json.dumps(run_side(arguments)))
    else:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(compare(arguments, folder), indent=2))
