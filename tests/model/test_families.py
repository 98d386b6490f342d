"""The families other than RoBERTa's beside Transformers, which made the models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

import roberta_jax
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.devices.sharding import Devices
from roberta_jax.model import attention
from roberta_jax.model.compute import Compute
from roberta_jax.model.families import mpnet
from roberta_jax.model.families.deberta import Deberta
from roberta_jax.training.optimizer import Optimizer
from tests import parity, support
from tests.training.test_updates import train, uneven_batch

pytestmark = pytest.mark.filterwarnings("ignore:Some donated buffers")
FAMILIES = ("Bert", "ModernBert")
LONG_RELATIVES = [pytest.param(x, marks=pytest.mark.acceptance) for x in support.BERTS_RELATIVES]


@pytest.mark.parametrize("family", [*FAMILIES, *support.BERTS_RELATIVES])
def test_packed_texts_get_pytorchs_hidden_states(torch_folders, family):
    parity.check_hidden_states(torch_folders[family], support.mixed_scripts(30))


@pytest.mark.parametrize(
    "family", ["ModernBert", pytest.param("DebertaV2", marks=pytest.mark.acceptance)]
)
def test_a_long_row_gets_pytorchs_hidden_states(torch_folders, family):
    text = " ".join(support.stories(25).split())
    assert len(roberta_jax.load(torch_folders[family]).tokenize(text)) > attention.LONG_ROW
    parity.check_hidden_states(torch_folders[family], [text, "The baker.", text[:300]])


@pytest.mark.parametrize(
    ("family", "compute"),
    [
        ("Bert", Compute()),
        ("ModernBert", Compute(remat=True, unroll=False)),
        pytest.param("DebertaV2", Compute(remat=True, unroll=False), marks=pytest.mark.slow),
        *(
            pytest.param(x, Compute(), marks=pytest.mark.acceptance)
            for x in support.BERTS_RELATIVES
        ),
    ],
)
def test_loss_and_gradients_are_pytorchs(torch_folders, family, compute):
    parity.check_loss_and_gradients(
        torch_folders[family], support.stories(3).split("\n\n"), compute
    )


@pytest.mark.parametrize(
    "family", [*(pytest.param(x, marks=pytest.mark.slow) for x in FAMILIES), *LONG_RELATIVES]
)
def test_five_updates_follow_pytorchs_on_any_mesh(torch_folders, family_tokenizers, family):
    folder, optimizer = torch_folders[family], Optimizer(5, 5e-3, 0, 0.1)
    model, _ = support.load_torch(folder, "ForMaskedLM")
    adamw = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), eps=1e-6, weight_decay=0.1)
    theirs = []
    for step in range(5):
        adamw.param_groups[0]["lr"] = 5e-3 * (5 - step) / 5
        loss = model(**parity.torch_inputs(uneven_batch(family_tokenizers[family], step))).loss
        adamw.zero_grad()
        loss.backward()
        adamw.step()
        theirs.append(loss.item())
    plain = [row["loss"].item() for row in train(folder, optimizer, updates=5)[1]]
    state, history = train(folder, optimizer, 2, Devices.arrange(2, 2, jax.devices()), updates=5)
    sharded = [row["loss"].item() for row in history]
    print(f"{family}: from PyTorch {np.abs(np.subtract(plain, theirs)).max():.1e}", end=", ")
    print(f"sharded from unsharded {np.abs(np.subtract(sharded, plain)).max():.1e}")
    assert plain == pytest.approx(theirs, abs=1e-4) and sharded == pytest.approx(plain, rel=1e-5)
    for name, part in state.parameters["encoder"]["layers"].items():
        if "kernel" in part:
            assert part["kernel"].addressable_shards[0].data.size * 4 == part["kernel"].size, name


@pytest.mark.parametrize("family", [*FAMILIES, *LONG_RELATIVES])
def test_bfloat16_stays_close_to_float32(torch_folders, text_file, family):
    exact, rounded = (
        roberta_jax.evaluate(
            torch_folders[family],
            text_file,
            overrides={"train.precision": x, "data.max_length": 64},
        )["loss"]
        for x in ("float32", "bfloat16")
    )
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("rates", [{"dropout": 0.1}, {"attention_dropout": 0.1}])
def test_modernberts_dropout_acts_only_with_a_key(torch_folders, rates):
    stored, ids = open_model(torch_folders["ModernBert"]), np.arange(4, 44)[None]
    model = stored.head.blueprint(stored.architecture, Compute(**rates))
    hidden = jax.jit(lambda x, key: model.bind(x).encoder(ids, np.ones_like(ids), key))
    first, second = (hidden(stored.parameters, jax.random.key(seed)) for seed in (0, 1))
    assert (
        np.abs(first - second).max() > 1e-3 < np.abs(first - hidden(stored.parameters, None)).max()
    )


def plain_attention(queries, keys, values, ids, window):
    distances = np.abs(np.subtract.outer(*[np.arange(ids.shape[1])] * 2))
    visible = (ids[:, :, None] == ids[:, None, :]) & (window is None or distances <= window)
    scores = jnp.einsum("bqhd,bkhd->bhqk", queries, keys) / np.sqrt(queries.shape[-1])
    weights = jax.nn.softmax(jnp.where(visible[:, None], scores, -np.inf))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, values)


@pytest.mark.parametrize(("length", "window"), [(11, 4), (13, 4), (50, 7), (9, 0), (1100, None)])
def test_local_and_long_attention_equal_the_formula(length, window):
    rng = np.random.default_rng(0)
    inputs = [*rng.normal(size=(3, 2, length, 2, 4)).astype(np.float32)]
    ids = np.sort(rng.integers(1, 4, (2, length))) % 3  # The third example is padding.

    def result_and_gradients(function):
        @jax.jit
        def both(inputs, ids):  # As constants, XLA would take long to fold them.
            result, pull_back = jax.vjp(lambda *x: function(*x, ids), *inputs)
            return result, pull_back(jnp.cos(result))

        return both(inputs, ids)

    ours = result_and_gradients(lambda *x: attention.attend(*x, Compute(), None, window=window))
    expected = result_and_gradients(lambda *x: plain_attention(*x, window))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), ours, expected)


@pytest.mark.parametrize("window", [None, 64])
def test_attentions_memory_grows_with_the_length_and_not_its_square(window):
    def scratch_bytes(length):
        def total(x, ids, key):
            dropping = Compute(attention_dropout=0.1)
            return attention.attend(x, x, x, ids, dropping, key, window=window).sum()

        inputs = np.zeros((1, length, 2, 8), "f"), np.ones((1, length), int), jax.random.key(0)
        compiled = jax.jit(jax.grad(total)).lower(*inputs).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch_bytes(8192) < 4.5 * scratch_bytes(2048)


def test_distances_get_transformers_buckets():
    distances = attention.distances_within(3000)
    theirs = transformers.models.mpnet.modeling_mpnet.MPNetEncoder.relative_position_bucket
    np.testing.assert_array_equal(mpnet.buckets(distances), theirs(-torch.tensor(distances)))
    theirs = transformers.models.deberta_v2.modeling_deberta_v2.make_log_bucket_position
    expected = np.clip(theirs(torch.tensor(distances), 256, 512).numpy() + 256, 0, 511)
    np.testing.assert_array_equal(Deberta(9, 1, 8, 1, 8).rows(distances), expected)
