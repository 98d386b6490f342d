"""Write what a release stores, and what it makes of that: `python -m tests.release.freeze DIR`.

Run it once for each new format version. A folder that is committed is never written again.
"""

import json
import os
import pathlib
import shutil
import sys

import roberta_jax
from roberta_jax.checkpoints.orbax_store import COMMIT_FILE
from tests import support
from tests.tasks import samples

STEPS, STOPPED_AT = 8, 4
_BOTH = support.EXACT | {
    "train.steps": STEPS,
    "train.keep_every": STOPPED_AT,
    "train.batch_size": 8,
    "train.log_every": 1,
    "train.eval_every": 0,
    "optimizer.learning_rate": 0.02,
}
_SIZE = {"model.layers": 1, "model.hidden_size": 8, "model.heads": 2, "model.feed_forward_size": 8}
INPUTS = {"pretrained": "The baker <mask> a ladder.", "classifier": "The sailor carried a basket."}


def train(run):
    """In the current folder, so that no stored path names a machine."""
    if run == "pretrained":
        return roberta_jax.pretrain("pretrain:tiny", "corpus", run, overrides=_BOTH | _SIZE)
    settings = _BOTH | {"augment.method": "aeda", "data.max_length": 32}
    return roberta_jax.finetune("classify", "rows.jsonl", "pretrained@4", run, overrides=settings)


def scores(model, run):
    """The numbers of a prediction, by what they are for."""
    (found,) = roberta_jax.load(model).predict(INPUTS[run])
    return found.get("probabilities") or {x["token"]: x["score"] for x in found["masks"][0]}


def freeze():
    pathlib.Path("text.txt").write_text(support.stories(30))
    rows = [{"text": x["text"], "label": x["label"]} for x in samples.rows("classes", 30)]
    support.write_json_lines(pathlib.Path("rows.jsonl"), rows)
    roberta_jax.train_tokenizer("text.txt", "tokenizer", vocab_size=300)
    roberta_jax.prepare("text.txt", "tokenizer", "corpus", overrides={"data.max_length": 32})
    expected = {}
    for run in map(pathlib.Path, INPUTS):
        train(run.name)
        expected[run.name] = {
            "losses": support.logged(run, "loss"),
            "stopped": scores(f"{run}@{STOPPED_AT}", run.name),
            "finished": scores(run, run.name),
        }
        # As a kill would leave it. The events' file is named after the host.
        shutil.rmtree(run / "checkpoints" / str(STEPS))
        shutil.rmtree(run / "tensorboard")
        for marker in run.rglob(COMMIT_FILE):
            marker.write_text("")  # Orbax notes the absolute path there, and never reads it.
    roberta_jax.export("classifier", "export")
    pathlib.Path("expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    os.mkdir(sys.argv[1])
    os.chdir(sys.argv[1])
    freeze()
