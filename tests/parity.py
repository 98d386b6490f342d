"""Comparisons with Transformers on PyTorch, for small models and for published ones."""

import json
import re

import jax
import numpy as np
import pytest
import torch
import transformers

import roberta_jax
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.tensor_names import TensorNames
from roberta_jax.corpus.masking import Masker
from roberta_jax.model.heads.masked_lm import MaskedLM
from roberta_jax.tasks.mlm.objective import row_results
from roberta_jax.text.shuffling import random_bits


def torch_inputs(batch):
    labels = np.full(batch["input_ids"].shape, -100)
    targets = np.where(batch["is_real"], batch["targets"], -100)
    np.put_along_axis(labels, batch["positions"], targets, axis=1)
    arrays = {
        "input_ids": batch["input_ids"],
        "attention_mask": batch["example_ids"],
        "labels": labels,
    }
    return {name: torch.tensor(array).long() for name, array in arrays.items()}


def check_hidden_states(name, texts):
    ours = roberta_jax.load(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    theirs = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    errors = []
    for text, hidden in zip(texts, ours.hidden_states(texts), strict=True):
        inputs = tokenizer(text, return_tensors="pt")
        assert ours.tokenize(text) == inputs["input_ids"][0].tolist()
        errors.append(np.abs(hidden - theirs(**inputs).last_hidden_state[0].detach().numpy()).max())
    print(f"{name}: largest difference in hidden states {max(errors):.2e}")
    assert max(errors) < 1e-4


def check_loss_and_gradients(name, texts, compute):
    stored = open_model(name)
    ids = stored.tokenizer.encode(texts)
    lengths = np.array([len(row) for row in ids])
    padded = np.array([row + [0] * (lengths.max() - len(row)) for row in ids])
    batch = Masker(stored.tokenizer)((padded, lengths), random_bits(np.arange(len(ids))))
    model = MaskedLM().blueprint(stored.architecture, compute)
    loss, gradients = jax.jit(
        jax.value_and_grad(
            lambda p: row_results(model.bind(p), batch)["mlm"].sum() / batch["is_real"].sum()
        )
    )(stored.parameters)
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(name).eval()
    their_loss = theirs(**torch_inputs(batch)).loss
    their_loss.backward()
    expected = {key: parameter.grad.numpy() for key, parameter in theirs.named_parameters()}
    found = TensorNames(stored.architecture, MaskedLM()).to_tensors(gradients)
    config = json.loads(theirs.config.to_json_string(use_diff=False))
    found = stored.architecture.exported(found, config | {"architectures": ["ForMaskedLM"]})
    assert {key for key in found if not re.search(r"\.pooler\.", key)} == expected.keys()
    largest = max(np.abs(gradient).max() for gradient in expected.values())
    error = max(np.abs(found[key] - expected[key]).max() for key in expected) / largest
    print(f"{name}: loss {loss:.6f} and {their_loss.item():.6f}; gradient difference {error:.2e}")
    assert float(loss) == pytest.approx(their_loss.item(), abs=1e-4) and error < 1e-4
