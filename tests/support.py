"""Made-up data, small models and ways to run the command."""

import dataclasses
import functools
import hashlib
import importlib
import json
import os
import pathlib
import pickle
import random
import socket
import subprocess
import sys
import time
import types

import jax
import joblib
import numpy as np

from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.run_folder import RunFolder
from roberta_jax.model.heads.head import Head
from roberta_jax.storage import as_path
from roberta_jax.training.forward import Forward
from roberta_jax.training.step import Trainer

ROOT = pathlib.Path(__file__).parent.parent
DATA = pathlib.Path(os.environ.get("ROBERTA_JAX_TEST_DATA") or ROOT.parent / "shared" / "data")

EXACT = {"train.precision": "float32", "model.dropout": 0, "model.attention_dropout": 0}
SMALL = EXACT | {
    "model.hidden_size": 32,
    "model.feed_forward_size": 64,
    "model.heads": 2,
    "train.batch_size": 16,
    "train.log_every": 1,
    "train.eval_every": 0,
}
SHALLOW = SMALL | {"model.layers": 1}  # Compiles sooner, where depth does not matter.
TIMINGS = ("tokens_per_second", "input_wait", "mfu")
DROPOUT = {"model.dropout": 0.1, "model.attention_dropout": 0.1}
# To begin a script with. Collecting garbage takes seconds of a short process's start and end.
FEWER_COLLECTIONS = "import atexit, gc; gc.set_threshold(100_000); atexit.register(gc.freeze)\n"

DEBERTA_V3 = {
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": "p2c|c2p",
}
# By their classes' names in Transformers. Each is a variation of BERT's layers.
BERTS_RELATIVES = ("DistilBert", "MPNet", "Electra", "DebertaV2")

WHO = "baker sailor teacher gardener painter librarian shepherd fisherman".split()
DID = "carried painted repaired borrowed measured discovered polished".split()
WHAT = "lantern basket window ladder notebook umbrella wheelbarrow telescope".split()
WHEN = ["before dawn", "after lunch", "on Thursday", "in the rain", "without any help", "twice"]


class SharedTraces:
    """Runs with an equal model, task and devices use the same jitted functions. JAX's own cache
    spares them only the compiling, and tracing is most of what is left of a short run."""

    KEPT = 60
    # A step takes its rate and its seed as arguments, and would fail if it read these.
    NO_SCHEDULE = {"steps": 1, "learning_rate": np.nan, "warmup": 0}
    NO_SCHEDULE |= {"cooldown": None, "second_warmup": None}

    def __init__(self, patch):
        self.is_on, self._made = True, {}
        blueprint, jitted, begin = Head.blueprint, Trainer._jitted.func, Forward.__init__
        clear_caches = jax.clear_caches

        def shared_blueprint(head, architecture, compute):
            parts = (head, architecture, compute)
            return self._once(lambda: blueprint(*parts), parts, "blueprint")

        def shared_step(trainer):
            optimizer = dataclasses.replace(trainer.optimizer, **self.NO_SCHEDULE)
            plain = dataclasses.replace(trainer, optimizer=optimizer, seed=None)
            key = (id(plain.model), plain.devices, plain.exchanges_once)
            return self._once(lambda: jitted(plain), (plain.objective, optimizer), *key)

        def shared_forward(forward, model, devices, compute):
            begin(forward, model, devices, compute)
            if isinstance(compute, types.FunctionType):
                parts = [cell.cell_contents for cell in compute.__closure__ or ()]
                key = (id(model), devices, compute.__code__)
                forward._jitted = self._once(lambda: forward._jitted, parts, *key)

        step = functools.cached_property(shared_step)
        step.__set_name__(Trainer, "_jitted")
        patch.setattr(Trainer, "_jitted", step)
        patch.setattr(Head, "blueprint", shared_blueprint)
        patch.setattr(Forward, "__init__", shared_forward)
        # A sweep clears them after each run, to save memory that tiny models do not take.
        patch.setattr(jax, "clear_caches", lambda: None if self.is_on else clear_caches())

    def _once(self, make, parts, *key):
        # A user's class may read anything, or change between two runs.
        is_ours = all(type(part).__module__.startswith("roberta_jax.") for part in parts)
        is_counted = jax.config.jax_log_compiles
        if not self.is_on or not is_ours or is_counted:
            return make()
        try:
            key = (*key, joblib.hash(parts))  # Equality leaves out some fields.
        except pickle.PicklingError:  # A class from a config file, which only looks like ours.
            return make()
        self._made[key] = self._made.pop(key, None) or make()
        if len(self._made) > self.KEPT:
            del self._made[next(iter(self._made))]
        return self._made[key]


def sentence(rng):
    return f"The {rng.choice(WHO)} {rng.choice(DID)} a {rng.choice(WHAT)} {rng.choice(WHEN)}."


def stories(documents, seed=0):
    rng = random.Random(seed)

    def line():
        return " ".join(sentence(rng) for _ in range(rng.randint(1, 4)))

    texts = ("\n".join(line() for _ in range(rng.randint(1, 4))) for _ in range(documents))
    return "\n\n".join(texts) + "\n"


def mixed_scripts(count, seed=0):
    rng = random.Random(seed)
    parts = [*WHO, *WHAT, "한국어", "中文。", "Привет", "café", "cafe\u0301", "😀", "１２", "don't"]
    parts += ["3.14", "  ", "\t", ",", "ﬁn", "مرحبا", "\n"]
    return [
        "".join(rng.choice(parts) + rng.choice(["", " "]) for _ in range(rng.randint(1, 12)))
        for _ in range(count)
    ]


def save_torch_model(folder, tokenizer, kind="ForMaskedLM", family="Roberta", **settings):
    """Biases and norms are random too, so that a mixed-up tensor shows."""
    import torch
    import transformers

    config = {
        "vocab_size": tokenizer.vocab_size,
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "pad_token_id": tokenizer.pad,
    }
    config |= {
        "Roberta": {"max_position_embeddings": 514, "type_vocab_size": 1, "layer_norm_eps": 1e-5},
        "Bert": {},
        "DistilBert": {"hidden_dim": 64},
        "MPNet": {"max_position_embeddings": 514},
        "Electra": {"embedding_size": 16},
        "DebertaV2": {**DEBERTA_V3, "position_buckets": 16, "pooler_hidden_size": 32},
        "ModernBert": {
            "num_hidden_layers": 3,
            "global_attn_every_n_layers": 2,
            "local_attention": 8,
            **dict.fromkeys(("bos_token_id", "cls_token_id"), tokenizer.bos),
            **dict.fromkeys(("eos_token_id", "sep_token_id"), tokenizer.eos),
            "classifier_pooling": "mean",
        },
    }[family]
    if family == "DistilBert":
        del config["intermediate_size"]
    torch.manual_seed(0)
    model_class, config_class = (getattr(transformers, family + x) for x in (kind, "Config"))
    model = model_class(config_class(**config | settings))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save(as_path(folder))
    return folder


def load_torch(folder, kind):
    import transformers

    model, report = getattr(transformers, f"AutoModel{kind}").from_pretrained(
        folder, output_loading_info=True
    )
    # A BERT masked language model keeps its pooler, as Google's do.
    report["unexpected_keys"] = [x for x in report["unexpected_keys"] if "bert.pooler" not in x]
    assert not any(report.values()), report
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


def write_wordnet(folder):
    """A database of one sense, in WordNet's own layout."""
    folder.mkdir(parents=True)
    for part in ("noun", "verb", "adj", "adv"):
        for name in (f"data.{part}", f"index.{part}", f"{part}.exc"):
            (folder / name).touch()
    (folder / "index.sense").touch()
    (folder / "lexnames").write_text("00 noun.things 1\n")
    (folder / "data.noun").write_text("00000000 00 n 02 lantern 0 storm_lamp 0 000 | a light\n")
    (folder / "index.noun").write_text(
        "lantern n 1 0 1 0 00000000\nstorm_lamp n 1 0 1 0 00000000\n"
    )


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_json_lines(path):
    return [json.loads(line) for line in pathlib.Path(path).read_text().splitlines()]


def read_workbook(path):
    import python_calamine

    workbook = python_calamine.load_workbook(str(path))
    return workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()


def logged(run, name):
    return [row[name] for row in read_json_lines(run / "metrics.jsonl") if name in row]


def timeless_log(run):
    rows = read_json_lines(run / "metrics.jsonl")
    return [{key: x for key, x in row.items() if key not in TIMINGS} for row in rows]


def saved_steps(run):
    return RunFolder(as_path(run)).checkpoints.steps()


def weights(model):
    return np.concatenate([x.ravel() for x in jax.tree.leaves(open_model(model).parameters)])


def contents(folder):
    files = (path for path in pathlib.Path(folder).rglob("*") if path.is_file())
    return {str(x.relative_to(folder)): hashlib.sha256(x.read_bytes()).digest() for x in files}


def preset(name):
    """Its ConfigDict, as a user's config file gets it."""
    family, *variant = name.split(":")
    return importlib.import_module(f"roberta_jax.configs.{family}").get_config(*variant)


def flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def start(*words, devices=1, environment=None):
    program = FEWER_COLLECTIONS + "import runpy; runpy.run_module('roberta_jax', {}, '__main__')"
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, words)],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | (environment or {}),
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def cluster_environments(processes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": str(processes)}
    return [shared | {"JAX_PROCESS_ID": str(index)} for index in range(processes)]


def start_cluster(*words, processes, devices=1, environment=None):
    return [
        start(*words, devices=devices, environment=own | (environment or {}))
        for own in cluster_environments(processes)
    ]


def finish(*processes, status=0):
    """Returns each process's stdout and stderr."""
    try:
        outputs = [process.communicate(timeout=600) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [x.returncode for x in processes] == [status] * len(processes), outputs
    return outputs


def wait_until(condition, *processes):
    deadline = time.monotonic() + 600
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def logged_rows(run):
    log = run / "metrics.jsonl"
    return log.read_text().count("\n") if log.exists() else 0
