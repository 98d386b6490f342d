import sys

import roberta_jax
from roberta_jax import configs, tasks
from tests import support
from tests.tasks import samples

PRESET = """
from . import classify

def get_config():
    config = classify.get_config()
    config.task, config.data.shout = "shouted", True
    return config
"""
TASK = """
import dataclasses
from roberta_jax.tasks.classify import Classify

@dataclasses.dataclass(frozen=True, kw_only=True)
class Shouted(Classify):
    shout: bool

    def decode(self, *arguments):
        return super().decode(*arguments) | {"shouted": self.shout}

TASK = Shouted
"""


def test_a_new_task_is_one_file_and_one_preset(trained_run, tmp_path, monkeypatch, request):
    for package, source in ((configs, PRESET), (tasks, TASK)):
        (folder := tmp_path / package.__name__).mkdir()
        (folder / "shouted.py").write_text(source)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(folder)])
        request.addfinalizer(lambda x=package: sys.modules.pop(f"{x.__name__}.shouted", None))
    data = support.write_json_lines(tmp_path / "a.jsonl", samples.rows("numbers", 30))
    roberta_jax.finetune(
        "shouted", data, trained_run, tmp_path / "run", overrides={"train.steps": 1}
    )
    assert roberta_jax.load(tmp_path / "run").predict("The baker.")[0]["shouted"] is True
