"""Made-up examples for each kind of head."""

import random

from roberta_jax.tasks.finetuning import TrainingSet
from roberta_jax.text.augmentation import Augmentation
from roberta_jax.workflows.settings import resolve_config
from roberta_jax.workflows.task_catalogue import make_task
from tests import support

# Preset and settings, by kind of head.
KINDS = {
    "classes": ("classify", {"data.class_weights": "balanced"}),
    "numbers": ("classify", {"data.regression": True}),
    "spans": ("squad:v2", {}),
    "choices": ("race", {}),
}


def rows(kind, count, seed=0):
    rng, made = random.Random(seed), []
    for number in range(count):
        who, what = rng.randrange(3), rng.choice(support.WHAT)
        filler = "".join(f"It rained {rng.choice(support.WHEN)}. " for _ in range(rng.randrange(3)))
        text = f"{filler}The {support.WHO[who]} {rng.choice(support.DID)} a {what}."
        answer = {"text": f"a {what}", "answer_start": text.index(f"a {what}")}
        options = rng.sample([support.WHO[who], *rng.sample(support.WHO[3:], 2)], 3)
        made.append(
            {"id": f"row-{number}"}
            | {
                "classes": {"text": text, "text_pair": what, "label": support.WHO[who]},
                "numbers": {"text": text, "label": 200 + 400 * who},
                "spans": {"question": "What?", "context": text, "answers": [answer] * (who > 0)},
                "choices": {
                    "question": "It was the _ .",
                    "context": text,
                    "options": options,
                    "answer": options.index(support.WHO[who]),
                },
            }[kind]
        )
    return made


def task_for(preset, tokenizer, overrides=None):
    return make_task(resolve_config(preset, overrides), tokenizer)


def training_set(kind, tokenizer, folder, count, batch_size, augmentation=None):
    preset, settings = KINDS[kind]
    task = task_for(preset, tokenizer, settings | {"data.max_length": 96})
    path = support.write_json_lines(folder / "train.jsonl", rows(kind, count))
    examples = task.read(str(path), "train", "utf-8")
    task, augmentation = task.fitted_to(examples, examples), augmentation or Augmentation()
    units = task.training_units(examples, augmentation.is_on)
    return TrainingSet(task, units, augmentation, batch_size, seed=0)
