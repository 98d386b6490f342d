import gc
import importlib.metadata
import logging
import os
import pathlib

# Compiling the tests' tiny models takes far longer than running them.
QUICK_COMPILING = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
# The older emitters take a third of the time. XLA aborts on a flag that it has dropped.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    QUICK_COMPILING += " --xla_cpu_use_fusion_emitters=false"
    QUICK_COMPILING += " --xla_cpu_parallel_codegen_split_count=1"  # The workers fill the cores.

# Before JAX loads; the commands that tests start inherit all of it.
os.environ.update(
    JAX_PLATFORMS="cpu", NO_GCE_CHECK="true", TPU_SKIP_MDS_QUERY="1", TF_CPP_MIN_LOG_LEVEL="3"
)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("XLA_FLAGS", QUICK_COMPILING)
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(pathlib.Path(__file__).parent.parent / ".jax_cache")
)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Those commands spend half of their time on imports. TensorFlow would load Keras, and with it
# pandas and Matplotlib; asked for the older Keras, which is not installed, it goes without.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
# PyTorch's threads spin while they wait for a core that the other worker has.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import jax
import pytest

import roberta_jax
from roberta_jax.devices.sharding import Devices
from roberta_jax.storage import as_path
from roberta_jax.text.augment.wordnet import english_lexicon
from roberta_jax.text.tokenizers.training import train_tokenizer
from tests import support

jax.config.update("jax_num_cpu_devices", 8)


def pytest_collection_finish():
    """Otherwise each full collection walks through everything that the libraries have imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _visible_devices():
    """Workflows see one of the eight simulated devices, unless a test asks for more."""
    visible, arrange = {"count": 1}, Devices.arrange

    def on_visible(fsdp=1, tensor=1, devices=None):
        return arrange(fsdp, tensor, devices or jax.devices()[: visible["count"]])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Devices, "arrange", on_visible)
        yield visible


@pytest.fixture
def use_devices(_visible_devices):
    yield lambda count: _visible_devices.update(count=count)
    _visible_devices.update(count=1)


@pytest.fixture(scope="session", autouse=True)
def _shared_traces():
    with pytest.MonkeyPatch.context() as patch:
        yield support.SharedTraces(patch)


@pytest.fixture(autouse=True)
def _own_traces_if_patched(request, _shared_traces):
    """A patch would not reach an earlier test's trace, and must not reach a later test."""
    is_harmless = request.node.get_closest_marker("patches_nothing_traced")
    _shared_traces.is_on = bool(is_harmless) or "monkeypatch" not in request.fixturenames
    yield
    _shared_traces.is_on = True


@pytest.fixture(scope="module")
def training_on_dev():
    """For tests of what a model can learn by heart, which give one file as --data and --dev."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("roberta_jax.runs.examples.without_dev_rows", lambda _, train, dev: train)
        yield


@pytest.fixture(autouse=True)
def _log_to_pytest(caplog):
    """Undo what the command line's set-up does to the package's logger."""
    logger = logging.getLogger("roberta_jax")
    logger.handlers, logger.propagate = [], True
    caplog.set_level(logging.INFO, "roberta_jax")


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "stories.txt"
    path.write_text(support.stories(documents=150))
    return path


@pytest.fixture(scope="session")
def tokenizers(text_file):
    lines = text_file.read_text().splitlines()
    sizes = {"byte-bpe": 400, "sentencepiece": 90, "char-bpe": 120}
    return {kind: train_tokenizer(lines, kind, size) for kind, size in sizes.items()}


@pytest.fixture(scope="session")
def tokenizer(tokenizers):
    return tokenizers["byte-bpe"]


@pytest.fixture(scope="session")
def tokenizer_folder(tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save(as_path(folder))
    return folder


@pytest.fixture(scope="session")
def prepared(text_file, tokenizer_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    roberta_jax.prepare(text_file, tokenizer_folder, folder)
    return folder


@pytest.fixture(scope="session")
def torch_folder(tokenizer, tmp_path_factory):
    """A random masked language model that Transformers wrote."""
    return support.save_torch_model(tmp_path_factory.mktemp("torch"), tokenizer)


@pytest.fixture(scope="session")
def family_tokenizers(tokenizer, tokenizers, text_file):
    wordpiece = train_tokenizer(text_file.read_text().splitlines(), "wordpiece", 200)
    return {
        **dict.fromkeys(("Roberta", "ModernBert", "MPNet"), tokenizer),
        **dict.fromkeys(("Bert", "DistilBert", "Electra"), wordpiece),
        "DebertaV2": tokenizers["sentencepiece"],
    }


@pytest.fixture(scope="session")
def torch_folders(family_tokenizers, tmp_path_factory):
    """Like `torch_folder`, for each family."""
    return {
        family: support.save_torch_model(tmp_path_factory.mktemp(family), tokenizer, family=family)
        for family, tokenizer in family_tokenizers.items()
    }


@pytest.fixture(scope="session")
def trained_run(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    overrides = support.SMALL | {"train.steps": 12, "train.checkpoint_every": 6}
    roberta_jax.pretrain("pretrain:tiny", prepared, folder, overrides=overrides)
    return folder


@pytest.fixture
def no_wordnet(tmp_path_factory, monkeypatch):
    """NLTK looks only in this empty folder, whatever the machine has."""
    import nltk.corpus

    folder = tmp_path_factory.mktemp("nltk_data")
    # The loader keeps what it has once found, so each test gets its own.
    loader = nltk.corpus.LazyCorpusLoader("wordnet", nltk.corpus.WordNetCorpusReader, None)
    monkeypatch.setattr(nltk.corpus, "wordnet", loader)
    monkeypatch.setattr(nltk.data, "path", [str(folder)])
    english_lexicon.cache_clear()
    yield folder
    english_lexicon.cache_clear()


@pytest.fixture
def small_wordnet(no_wordnet):
    support.write_wordnet(no_wordnet / "corpora" / "wordnet")
    return no_wordnet


class PublicData(pathlib.PosixPath):
    """A test that asks for a file which is not there is skipped."""

    def __truediv__(self, name):
        if not (path := super().__truediv__(name)).exists():
            pytest.skip(f"ROBERTA_JAX_TEST_DATA has no {name}; see docs/testing.md.")
        return path


@pytest.fixture(scope="session")
def data():
    return PublicData(support.DATA)
