"""Processor time and peak memory of large inputs beside a tenth of them, and of refusals."""

import argparse
import json
import os
import pathlib
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator

# A refusal has to come within these.
CAPS = {resource.RLIMIT_CPU: 60, resource.RLIMIT_DATA: 4 * 2**30}
WORDS = "the printer is on fire and nobody here knows where my password went".split()  # noqa: SIM905
TUNE = "finetune --config classify --config.train.steps=2 --init mlm --workdir out --data"


def unspaced(megabytes: int) -> Iterator[str]:
    rng = random.Random(0)
    return ("".join(rng.choices(WORDS, k=400_000))[: 10**6] for _ in range(megabytes))


def sentence(number: int) -> str:
    return f"{' '.join(random.Random(number).choices(WORDS, k=12))} {number}."


def corpus(megabytes: int) -> Iterator[str]:
    yield from (f"{sentence(number)}\n\n" for number in range(100))
    yield from unspaced(megabytes)


def table(rows: int, classes: int = 2) -> Iterator[str]:
    yield "text,label\n"
    yield from (f"{sentence(row)},class {row % classes}\n" for row in range(rows))


def long_cell(megabytes: int) -> Iterator[str]:
    yield from table(40)
    yield from unspaced(megabytes)
    yield ",class 0\n"


def questions(characters: int) -> Iterator[str]:
    long = " ".join(map(sentence, range(characters // 50)))[:characters]
    for context in (long, sentence(0)):
        answers = [{"text": context[:2], "answer_start": 0}]
        yield json.dumps({"question": "Who?", "context": context, "answers": answers}) + "\n"


QA = "finetune --config squad:v1 --config.train.steps=2 --init mlm --workdir out --data"
# The file's extension and content at a size, the command that reads it, and the sizes.
Case = tuple[str, Callable[[int], Iterable], str, tuple[int, ...]]
GROWTH: dict[str, Case] = {
    "tokenizer, MB in one line": (".txt", corpus, "tokenizer --out out --vocab-size 2000", (5, 50)),
    "prepare, MB in one line": (".txt", corpus, "prepare --tokenizer mlm --out out", (5, 50)),
    "finetune, MB in one cell": (".csv", long_cell, TUNE, (5, 50)),
    "predict, MB in one line": (".txt", unspaced, "predict classifier", (5, 50)),
    "finetune, rows": (".csv", table, TUNE, (20_000, 200_000)),
    "predict, rows": (".csv", table, "predict classifier", (20_000, 200_000)),
    "finetune, classes of 5 rows": (".csv", lambda n: table(5 * n, n), TUNE, (1000, 10_000)),
    "finetune, characters of context": (".jsonl", questions, QA, (200_000, 2_000_000)),
}
REFUSALS: dict[str, Case] = {
    "MB in one line": (".txt", unspaced, "prepare --tokenizer mlm --out out", (1000,)),
    "levels of JSON": (".jsonl", lambda n: ['{"a":' * n], TUNE, (1_000_000,)),
    "classes": (".csv", lambda n: table(2 * n, n), TUNE, (10_001,)),
    "characters of context": (".jsonl", questions, QA, (2_000_001,)),
}


def measure(words: str, name: str, content: Iterable[str], is_capped: bool = False) -> dict:
    def cap() -> None:
        for kind, limit in CAPS.items() if is_capped else ():
            resource.setrlimit(kind, (limit, limit))

    with open(name, "w") as file:
        file.writelines(content)
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        given = [f"{out}/out" if word == "out" else word for word in words.split()]
        command = [sys.executable, "-m", "roberta_jax", *given, name]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log, preexec_fn=cap)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        return {
            "status": os.waitstatus_to_exitcode(status),
            "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
            "peak_mib": usage.ru_maxrss // 1024,
        } | ({"message": log.read()[-300:]} if status else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=pathlib.Path, help="the folder of a pretrain:tiny run")
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    given = parser.parse_args()
    model = given.model.resolve()
    # One core means one process, whose peak is then the whole command's.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        # Every case compiles, so that a larger one does not gain from the one before.
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        os.symlink(model, "mlm")
        print(measure(TUNE.replace("workdir out", "workdir classifier"), "start.csv", table(40)))
        for name, (suffix, content, words, sizes) in (GROWTH | REFUSALS).items():
            for size in sizes if given.only in name else ():
                figures = measure(words, f"input{suffix}", content(size), name in REFUSALS)
                print(json.dumps({"case": name, "size": size} | figures), flush=True)


if __name__ == "__main__":
    main()
