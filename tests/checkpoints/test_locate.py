"""Against a mirror on loopback that serves files by name and has no listings."""

import hashlib
import json
import pathlib
import re
import shutil
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import safetensors.numpy
import transformers
from huggingface_hub import constants

import roberta_jax
from roberta_jax import InputError
from roberta_jax.checkpoints.hub import CONVERSION
from roberta_jax.checkpoints.locate import open_model, open_tokenizer
from roberta_jax.inference.predictor import Predictor
from tests import support
from tests.tasks.pairs import rows, with_pooling_files
from tests.text.drawn_tokenizers import assert_same_ids, change, texts, write_vocabulary

NAME = "org/model"


def commit(folder):
    return hashlib.sha1(str(folder).encode()).hexdigest()


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        hub, content, headers = self.server, b"", {}
        if (listing := hub.listings.get(urllib.parse.unquote(self.path.split("?")[0]))) is not None:
            return self.answer(200, {}, json.dumps(listing).encode())
        asked = re.fullmatch(f"/{NAME}/resolve/([^/]+)/(.+)", self.path)
        revision, file = map(urllib.parse.unquote, asked.groups()) if asked else (None, None)
        hub.asked.append(file)
        if file in hub.failing:
            status = 400
        elif (folder := hub.revisions.get(revision)) is None:
            status, headers = 404, {"X-Error-Code": "RevisionNotFound" if asked else "RepoNotFound"}
        elif (folder / file).exists():
            status, content = 200, (folder / file).read_bytes()
            headers = {"X-Repo-Commit": commit(folder), "ETag": hashlib.sha1(content).hexdigest()}
        else:
            status = 404
            if hub.names_errors:
                headers = {"X-Repo-Commit": commit(folder), "X-Error-Code": "EntryNotFound"}
        return self.answer(status, headers, content)

    def answer(self, status, headers, content):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.server.revisions |= self.server.moves_to
        return content

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path, torch_folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.revisions, server.asked, server.failing = {"main": torch_folder}, [], []
        server.names_errors, server.moves_to, server.listings = True, {}, {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        # The client would otherwise fetch a list from the real hub for its telemetry.
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield server
        server.shutdown()


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_only_a_real_download_is_announced(hub, caplog):
    open_model(NAME)
    assert open_model(NAME).read_history() == [{"model": NAME, "on_hub": True}]
    assert caplog.text.count(f"Downloading model.safetensors of {NAME}") == 1


@pytest.mark.parametrize("names_errors", [True, False])
def test_files_are_fetched_by_name(hub, torch_folder, names_errors, caplog):
    hub.names_errors = names_errors
    assert (support.weights(NAME) == support.weights(torch_folder)).all()
    assert None not in hub.asked and "vocab.json" not in hub.asked
    assert "cannot be asked" not in caplog.text


def test_a_tokenizer_comes_with_its_settings_and_without_weights(hub, tmp_path):
    hub.revisions["main"] = folder = write_vocabulary(tmp_path / "bert", "bert")
    change(folder / "tokenizer_config.json", do_lower_case=False)
    change(folder / "added_tokens.json", Zebra=500)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert_same_ids(open_tokenizer(NAME), theirs, texts(50), texts(50, seed=1))
    assert "model.safetensors" not in hub.asked


@pytest.mark.parametrize("revision", ["v1.2", "refs/pr/3", "2024"])
def test_a_revision_is_pinned(hub, tmp_path, revision):
    hub.revisions[revision] = write_vocabulary(tmp_path / "bert", "bert")
    assert open_tokenizer(f"{NAME}@{revision}").mask_token == "[MASK]"
    assert open_tokenizer(NAME).mask_token == "<mask>"


def test_all_files_are_of_one_commit(hub, tokenizer, torch_folder, tmp_path):
    later = shutil.copytree(torch_folder, tmp_path / "later")
    change(later / "tokenizer_config.json", add_prefix_space=True)
    hub.moves_to = {"main": later, commit(torch_folder): torch_folder}
    assert open_tokenizer(NAME).fingerprint == tokenizer.fingerprint


def test_a_partly_filled_cache_is_completed_and_then_serves_offline(hub, go_offline, caplog):
    huggingface_hub.hf_hub_download(NAME, "config.json")
    online = support.weights(NAME)
    go_offline()
    hub.asked.clear()
    assert (support.weights(NAME) == online).all()
    assert not hub.asked and "cannot be asked" not in caplog.text


def test_offline_the_cache_need_hold_only_what_is_used(hub, go_offline, tokenizer, caplog):
    for file in ("config.json", "tokenizer.json"):
        huggingface_hub.hf_hub_download(NAME, file)
    go_offline()
    assert open_tokenizer(NAME).fingerprint == tokenizer.fingerprint
    assert f"cannot be asked whether {NAME} has tokenizer_config.json" in caplog.text
    with pytest.raises(InputError, match="cache has no model.safetensors"):
        open_model(NAME)
    with pytest.raises(InputError, match="cache has no config.json"):
        open_model("org/other")


def test_sharded_weights_follow_their_index(hub, torch_folder, tmp_path):
    hub.revisions["main"] = folder = shutil.copytree(torch_folder, tmp_path / "sharded")
    (folder / "model.safetensors").unlink()
    model = transformers.AutoModelForMaskedLM.from_pretrained(torch_folder)
    model.save_pretrained(folder, max_shard_size="60KB")
    *_, last = parts = sorted(folder.glob("model-*.safetensors"))
    assert len(parts) > 1
    hub.names_errors = False
    last.rename(tmp_path / "aside")
    with pytest.raises(InputError, match=f"lacks {last.name}"):
        open_model(NAME)
    (tmp_path / "aside").rename(last)
    assert (support.weights(NAME) == support.weights(torch_folder)).all()


def test_failures_are_named_and_no_setting_is_dropped_for_one(hub):
    with pytest.raises(InputError, match="org/absent is not a folder.*404"):
        open_model("org/absent")
    with pytest.raises(InputError, match="@v9 is not a folder.*404"):
        open_model(f"{NAME}@v9")
    hub.failing = ["tokenizer_config.json"]
    with pytest.raises(InputError, match="tokenizer_config.json gave status 400"):
        open_tokenizer(NAME)


@pytest.fixture
def pooled(hub, torch_folder, tmp_path):
    folder = with_pooling_files(torch_folder, tmp_path / "pooled", pooling={"pooling_mode": "cls"})
    hub.revisions["main"] = folder
    return folder


def cache_as_transformers_does():
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(NAME, file)


def test_pooling_files_come_with_the_weights(pooled, go_offline):
    open_model(NAME)
    go_offline()
    assert Predictor.open(NAME, None, {}).task.head.pooling == ("cls",)


def test_a_cached_model_asks_for_pooling_files_only_for_vectors(hub, pooled):
    cache_as_transformers_does()
    predictor = Predictor.open(NAME, None, {})
    assert "modules.json" not in hub.asked
    assert predictor.embedding().task.head.pooling == ("cls",)


def test_offline_no_pooling_is_guessed_in_silence(pooled, go_offline, caplog):
    cache_as_transformers_does()
    huggingface_hub.hf_hub_download(NAME, "modules.json")
    go_offline()
    with pytest.raises(InputError, match="cache has no sentence_bert_config.json"):
        Predictor.open(NAME, "embed", {})
    cached = pathlib.Path(huggingface_hub.try_to_load_from_cache(NAME, "modules.json"))
    cached.unlink()
    assert Predictor.open(NAME, "embed", {}).task.head.pooling == ("mean",)
    assert f"cannot be asked whether {NAME} has modules.json" in caplog.text
    weights = cached.with_name("model.safetensors")
    tensors = safetensors.numpy.load_file(weights)
    safetensors.numpy.save_file({k: x for k, x in tensors.items() if "lm_head" not in k}, weights)
    with pytest.raises(InputError, match="cache has no modules.json"):
        Predictor.open(NAME, "embed", {})


@pytest.mark.parametrize(
    ("changes", "named"),
    [({"model_type": "t5"}, "'t5' model"), ({"hidden_act": "mish"}, "hidden_act")],
)
def test_a_refusal_comes_before_the_weights(hub, torch_folder, tmp_path, changes, named):
    hub.revisions["main"] = folder = shutil.copytree(torch_folder, tmp_path / "odd")
    change(folder / "config.json", **changes)
    with pytest.raises(InputError, match=named):
        open_model(NAME)
    assert "model.safetensors" not in hub.asked


def test_so_does_a_refusal_of_its_vectors(hub, torch_folder, tmp_path):
    hub.revisions["main"] = folder = with_pooling_files(torch_folder, tmp_path / "a", ["LSTM"])
    change(folder / "config.json", architectures=["RobertaModel"])
    with pytest.raises(InputError, match="module LSTM"):
        roberta_jax.predict(NAME, ["A text."])
    with pytest.raises(InputError, match="module LSTM"):
        roberta_jax.finetune("embed", rows(50), NAME, tmp_path / "run")
    assert "model.safetensors" not in hub.asked


@pytest.mark.parametrize("flaw", [None, "another author", "another parent", "no listing"])
def test_converted_weights_come_only_from_the_hubs_bot(
    hub, torch_folder, tmp_path, go_offline, flaw
):
    hub.revisions["main"] = pickled = shutil.copytree(torch_folder, tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    hub.revisions[commit(torch_folder)] = torch_folder
    when = "2024-01-01T00:00:00.000Z"
    request = {"title": CONVERSION, "num": 4, "status": "open", "isPullRequest": True}
    request |= {"author": {"name": "someone" if flaw == "another author" else "SFconvertbot"}}
    request |= {"repo": {"name": NAME, "type": "model"}, "createdAt": when}
    parent = tmp_path if flaw == "another parent" else pickled
    commits = [
        {"id": commit(x), "authors": [], "date": when, "title": "", "message": ""}
        for x in (torch_folder, parent)
    ]
    if flaw != "no listing":
        hub.listings = {
            f"/api/models/{NAME}/discussions": {"count": 1, "start": 0, "discussions": [request]},
            f"/api/models/{NAME}/commits/refs/pr/4": commits,
        }
    if flaw:
        with pytest.raises(InputError, match="Pickled weights are not read"):
            open_model(NAME)
    else:
        assert (support.weights(NAME) == support.weights(torch_folder)).all()
        go_offline()
        assert (support.weights(NAME) == support.weights(torch_folder)).all()
    assert "pytorch_model.bin" not in hub.asked
