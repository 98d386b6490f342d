"""XLA's real compiler builds each task's step for GPUs that are not here. Nothing is run."""

import dataclasses
import importlib.util
import json
import os
import re

import pytest

from roberta_jax.devices.absent import absent_devices
from roberta_jax.devices.exchanges import exchanged_bytes
from roberta_jax.model.families.bert import Bert
from roberta_jax.model.families.deberta import Deberta
from roberta_jax.model.families.distilbert import DistilBert
from roberta_jax.model.families.electra import Electra
from roberta_jax.model.families.modernbert import ModernBert
from roberta_jax.model.families.mpnet import MpNet
from roberta_jax.model.families.roberta import Roberta
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.planned_step import PlannedStep
from roberta_jax.tasks.classify.mixup import Mixup
from tests import support

SLOW, ACCEPTANCE = pytest.mark.slow, pytest.mark.acceptance
pytestmark = pytest.mark.skipif(
    not (importlib.util.find_spec("jax_plugins") or os.environ.get("CI")),
    reason="The extra [plan] is not installed.",
)

# Heads of the usual size, so that cuDNN takes them.
SIZE = {"hidden_size": 128, "heads": 2, "feed_forward_size": 384}
ROBERTA = Roberta(1001, 2, **SIZE)
BERT = Bert(1001, 2, **SIZE, positions=512, norm_epsilon=1e-12, second_segment=(3, 1))
MODERNBERT = ModernBert.sized(1001, 2, **SIZE)
ROWS, LENGTH = 4, 256

TASKS = {
    "mlm": ("pretrain:base", ROBERTA, {}),
    "classify": ("classify", MODERNBERT, {"data.max_length": 2048}),
    "several-labels": ("classify", ROBERTA, {"data.multi_label": True}),
    "number": ("glue:stsb", BERT, {}),
    "tag": ("tag", BERT, {}),
    "embed": ("embed", ROBERTA, {}),
    "embed-in-one-pass": ("embed", BERT, {"train.batch_size": 16}),
    "squad": ("squad:v2", ROBERTA, {}),
    "race": ("race", ROBERTA, {}),
}


def planned(preset, architecture, topology, settings):
    sizes = {"train.batch_size": 128, "train.micro_batch_size": ROWS, "data.max_length": LENGTH}
    devices, missing_compiler = absent_devices(topology)
    assert not missing_compiler
    return PlannedStep(resolve_settings(preset, sizes | settings), architecture, devices)


def program_of(step):
    return step.compiled(step.shape(ROWS)).as_text()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "count", [pytest.param(x, marks=SLOW if x == 8 else ACCEPTANCE) for x in (1, 8, 16)]
)
def test_every_task_compiles_and_exchanges_its_gradients_once(task, count):
    preset, architecture, settings = TASKS[task]
    step = planned(preset, architecture, f"h100:{count}", settings)
    program = program_of(step)
    exchanged = exchanged_bytes(program) / (4 * step.runtime.model.parameter_count)
    print(f"{step.shape(ROWS)}: {exchanged:.3f} times the gradients")
    # Some tasks leave a pooler unused, and some also exchange scores or vectors.
    assert exchanged == 0 if count == 1 else 0.95 < exchanged < 1.25
    backward = re.findall(r"= \((.*?)\) custom-call.*fmha\w*Backward", program)
    # The gradients of the queries, keys and values, and none of the mask.
    assert backward and {results.count("bf16[") for results in backward} == {3}


@pytest.mark.parametrize(
    ("preset", "architecture", "topology", "settings"),
    [
        pytest.param("base", ROBERTA, "h100:16", {"mesh.fsdp": 2, "mesh.tensor": 2}, marks=SLOW),
        pytest.param("base", ROBERTA, "h100:8", {"mesh.fsdp": 8}, marks=ACCEPTANCE),
        pytest.param("base-fast", ROBERTA, "h100:8", {"mesh.tensor": 2}, marks=ACCEPTANCE),
        pytest.param("base", ROBERTA, "a100:8", {}, marks=ACCEPTANCE),
        pytest.param("base-fast", ROBERTA, "a100:1", {}, marks=ACCEPTANCE),
        pytest.param("base", ROBERTA, "b200:8", {}, marks=ACCEPTANCE),
        pytest.param("base", ROBERTA, "h100:8", {"model.remat": True}, marks=ACCEPTANCE),
        pytest.param("bert", BERT, "h100:8", {}, marks=ACCEPTANCE),
        pytest.param("modern-base", MODERNBERT, "h100:16", {"mesh.fsdp": 8}, marks=ACCEPTANCE),
    ],
)
def test_pretraining_compiles_for_other_meshes_and_chips(preset, architecture, topology, settings):
    step = planned(f"pretrain:{preset}", architecture, topology, settings)
    program = program_of(step)
    assert "cudnn$fmha" in program
    assert (exchanged_bytes(program) > 0) == (step.runtime.devices.mesh.size > 1)


@ACCEPTANCE
@pytest.mark.parametrize("preset", ["pretrain:continue", "rerank"])
@pytest.mark.parametrize("family", [DistilBert, MpNet, Electra, Deberta])
def test_berts_relatives_compile_with_a_kernel_only_where_it_can_score(family, preset):
    program = program_of(planned(preset, family(1001, 2, **SIZE), "h100:8", {}))
    assert exchanged_bytes(program) > 0
    assert ("cudnn$fmha" in program) == (family in (DistilBert, Electra))


@ACCEPTANCE
def test_the_reference_attention_and_mixup_compile():
    step = planned("classify", ROBERTA, "h100:8", {"model.fused_attention": False})
    row = step.task.empty_row(LENGTH)
    step.trainer = dataclasses.replace(step.trainer, objective=Mixup(step.task))
    object.__setattr__(step.task, "empty_row", lambda _: row | {"is_mixed": row["is_real"]})
    program = program_of(step)
    assert "cudnn$fmha" not in program and "all-gather" in program


@SLOW
def test_a_layer_writes_no_wide_float32_array():
    step = planned("pretrain:base-fast", ROBERTA, "h100:1", {"train.batch_size": ROWS})
    kernels = program_of(step).partition("\nENTRY")[2]
    wide = rf"\[({ROWS * LENGTH}|{ROWS},{LENGTH}),384\]"
    assert re.search(f"bf16{wide}", kernels) and not re.search(f"f32{wide}", kernels)


@SLOW
def test_the_command_reports_memory_exchanges_and_hours():
    settings = {"model.layers": 1, "tokenizer.vocab_size": 1000, "train.batch_size": 64}
    words = ("--config", "pretrain:small", "--topology", "h100:8", *support.flags(settings))
    # As on a laptop, where nobody has chosen a platform.
    ((printed, said),) = support.finish(
        support.start("plan", *words, environment={"JAX_PLATFORMS": ""})
    )
    found = json.loads(printed)
    assert found.items() >= {("devices", 8), ("fits", True), ("attention", "cudnn")}
    assert found["exchanged_bytes_per_update"] == pytest.approx(4 * found["parameters"], rel=0.01)
    assert 12 * found["parameters"] < found["memory_bytes"] < found["capacity_bytes"]
    assert found["estimated_hours"] > 0 and "are estimates" in said
    assert "warning" not in said.lower() and "error" not in said.lower()
