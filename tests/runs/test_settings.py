import dataclasses
import json
import shutil

import pytest

import roberta_jax
from roberta_jax.runs.config import preset_names, resolve_settings
from tests import support
from tests.tasks import samples


def test_the_papers_recipes():
    for name, rate, warmup in (("base", 6e-4, 24_000), ("large", 4e-4, 30_000)):
        config = resolve_settings(f"pretrain:{name}")
        assert (config.train.steps, config.train.batch_size) == (500_000, 8192)
        assert config["optimizer.learning_rate"] == rate and config.data.max_length == 512
        assert config["optimizer.warmup"] * config.train.steps == pytest.approx(warmup)
        assert config.model.attention_dropout == 0.1
        assert resolve_settings(f"pretrain:{name}-fast").model.attention_dropout == 0


def test_steps_and_epochs_clear_each_other():
    assert resolve_settings("pretrain:base", {"train.epochs": "2"}).train.steps is None
    assert resolve_settings("glue:rte", {"train.steps": "1e3"}).section("train").items() >= {
        ("steps", 1000),
        ("epochs", None),
    }


def test_a_preset_is_the_same_by_name_by_file_and_as_an_object():
    for name in preset_names():
        family, _, variant = name.partition(":")
        path = f"{support.ROOT}/configs/{family}.py:{variant}".rstrip(":")
        by_name, *others = (resolve_settings(x) for x in (name, path, support.preset(name)))
        assert all((x.values, x.given) == (by_name.values, ()) for x in others)


def test_settings_cannot_be_changed():
    settings = resolve_settings("classify", {"seed": 3})
    with pytest.raises(TypeError):
        settings.values["seed"] = 4
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings.train.batch_size = 4
    later = settings.derived({"train.epochs": 2}).overridden({"data.pack": "false"})
    assert (settings.train.epochs, settings.data.pack, settings.given) == (None, True, ("seed",))
    assert (later.train.epochs, later.data.pack, later.given) == (2, False, ("seed", "data.pack"))


def test_a_run_leaves_the_users_config_as_it_was(trained_run, tmp_path):
    config = support.preset("classify")
    data = support.write_json_lines(tmp_path / "a.jsonl", samples.rows("classes", 30))
    roberta_jax.finetune(config, data, trained_run, tmp_path / "run", overrides={"train.steps": 1})
    assert config == support.preset("classify")


def test_a_run_that_is_older_than_a_key_went_by_its_default(
    trained_run, prepared, tmp_path, caplog
):
    run = shutil.copytree(trained_run, tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    for part, key in [
        ("config", "data.whole_word"),
        ("identity", "data.whole_word"),
        ("config", "optimizer.beta1"),
    ]:
        del record[part][key]
    (run / "run.json").write_text(json.dumps(record))
    longer = support.SMALL | {"train.steps": 13}
    with pytest.raises(roberta_jax.InputError, match="data.whole_word: False there, True now"):
        roberta_jax.pretrain(
            "pretrain:tiny", prepared, run, overrides=longer | {"data.whole_word": True}
        )
    roberta_jax.pretrain(
        "pretrain:tiny", prepared, run, overrides=longer | {"optimizer.beta1": 0.8}
    )
    assert "optimizer.beta1 is 0.8; it was 0.9" in caplog.text
