import io
import json
import subprocess
import sys

import pytest

from roberta_jax.cli.main import main
from tests import support
from tests.tasks import samples


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (None, [], "a.txt does not exist"),
        (b" \n\n", [], "no text in"),
        (b"fine\ncaf\xe9\n", [], "a.txt, line 2: this is not utf-8 text"),
        (b"text", ["--encoding", "klingon"], "not an encoding"),
        (b"text", ["--config.train.bach_size=3"], "Did you mean train.batch_size?"),
        (b"text", ["--config.learning_rate=3"], "Did you mean optimizer.learning_rate?"),
        (b"text", ["--config.train.seed=3"], "Did you mean seed?"),
        (b"text", ["--config.train.steps=many"], "whole number"),
        (b"text", ["--config.train.batch_size", "0"], "above 0"),
        (b"text", ["--config.model.dropout=1"], "below 1"),
        (b"text", ["--config.data.max_length=513"], "at most 512"),
        (b"text", ["--config.data.mask_rate=0"], "data.mask_rate"),
        (b"text", ["--config.optimizer.warmup=9999999"], "optimizer.warmup"),
        (b"text", ["--config.mesh.fsdp=3"], "does not divide"),
        (b"text", ["--config.model.heads=5"], "multiple of model.heads"),
        (b"text", ["--config.data.weights=1,2"], "each of the sources (a)"),
        (b"text", ["--steps", "3"], "written like --config.train.steps"),
        (b"text", ["--config", "pretrain:huge"], "no preset"),
        (b"text", ["--config", "pretrain:continue"], "give --init"),
        (b"text", ["--config", "race"], "use it with `finetune`"),
    ],
)
def test_a_mistake_exits_2_before_anything_is_written(tmp_path, capsys, content, words, message):
    if content is not None:
        (tmp_path / "a.txt").write_bytes(content)
    paths = ["--data", f"{tmp_path}/a.txt", "--workdir", f"{tmp_path}/run"]
    assert main(["pretrain", "--config", "pretrain:tiny", *paths, *words]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out
    assert not (tmp_path / "run").exists()


def test_a_setting_that_would_do_nothing_is_refused(trained_run, text_file, tmp_path, capsys):
    start = [
        "pretrain",
        "--config=pretrain:continue",
        f"--data={text_file}",
        f"--init={trained_run}",
    ]
    for words in (
        [*start, f"--workdir={tmp_path}", "--config.model.layers=9"],
        [*start, f"--workdir={tmp_path}", "--config.tokenizer.vocab_size=9"],
        ["evaluate", str(trained_run), f"--data={text_file}", "--config.model.dropout=0.5"],
    ):
        assert main(words) == 2
        assert "has no effect" in capsys.readouterr().err


def test_outputs_are_never_overwritten(trained_run, torch_folder, text_file, capsys):
    before = support.contents(torch_folder)
    for words in (
        ["export", trained_run, "--out"],
        ["tokenizer", text_file, "--out"],
        ["pretrain", "--config", "pretrain:tiny", "--data", text_file, "--workdir"],
    ):
        assert main([*map(str, words), str(torch_folder)]) == 2
    assert support.contents(torch_folder) == before


def test_tokenizer_then_prepare(text_file, tmp_path, capsys):
    tokenizer = str(tmp_path / "tokenizer")
    assert main(["tokenizer", str(text_file), "--out", tokenizer, "--vocab-size", "300"]) == 0
    assert json.loads(capsys.readouterr().out)["vocab_size"] == 300
    words = ["--tokenizer", tokenizer, "--out", f"{tmp_path}/corpus", "--show", "3"]
    assert main(["prepare", str(text_file), *words, "--config.data.max_length=40"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["documents"] == 150 and len(summary["preview"]) == 3


@pytest.mark.parametrize("form", ["{}", '{{"id": 7, "text": "{}"}}'])
def test_predict_reads_standard_input(trained_run, capsys, monkeypatch, form):
    texts = ["The <mask> carried a basket.", "The baker " * 40 + "<mask>."]
    content = "\n\n".join(map(form.format, texts)).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert main(["predict", str(trained_run)]) == 0
    printed = capsys.readouterr()
    for text, line in zip(texts, printed.out.splitlines(), strict=True):
        prediction = json.loads(line)
        assert prediction["filled"] == text.replace(" <mask>", prediction["masks"][0][0]["token"])
        assert prediction.get("id") == (7 if "id" in form else None)
    assert "1 of 2 inputs were cut short" in printed.err


def test_help_and_inference_import_no_more_than_they_need(trained_run):
    def imports(code):
        script = f"import sys, roberta_jax\n{code}\nprint(*sys.modules)"
        return subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "jax" not in imports("from roberta_jax.cli.main import build_parser; build_parser()")
    loaded = imports(f"roberta_jax.load({str(trained_run)!r}); roberta_jax.finetune")
    assert not {"tensorflow", "torch", "transformers"} & set(loaded)


@pytest.mark.slow
def test_the_python_api_leaves_a_notebooks_state_alone(trained_run, tmp_path):
    data = support.write_json_lines(tmp_path / "a.jsonl", samples.rows("classes", 30))
    script = f"""if True:
        import logging, pickle, signal, sys, absl.flags, jax, roberta_jax
        def state():
            handlers = [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)]
            loggers = [logging.getLogger(name) for name in ("", "roberta_jax")]
            loggers = [(x.level, x.handlers[:]) for x in loggers]
            return handlers, loggers, absl.flags.FLAGS.is_parsed(), sys.stdout, jax.config.values
        before, run, brief = state(), "{tmp_path}/run", {{"train.steps": 1}}
        roberta_jax.finetune("classify", "{data}", "{trained_run}", run, overrides=brief)
        roberta_jax.evaluate(run, "{data}")
        roberta_jax.load(run).predict([dict(text="The baker.", text_pair="basket")])
        assert state() == before
        assert pickle.loads(pickle.dumps(roberta_jax.load)) is roberta_jax.load
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and not done.stdout, done.stderr
    assert done.stderr.count("The model has trained on") == 1
    assert "training examples are truncated" in done.stderr


@pytest.mark.acceptance
def test_the_demo_runs_quietly(tmp_path):
    ((result, log),) = support.finish(support.start("demo", "--config.train.steps=3"))
    assert len(json.loads(result)["filled"]) == 3 and "unigram baseline" in log
    assert not any(noise in log.lower() for noise in ("absl", "tensorflow", "warning"))


def test_an_error_in_a_config_file_has_its_line(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("def get_config():\n    rate = 0\n    return 1 / rate\n")
    assert main(["settings", str(tmp_path / "mine.py")]) == 2
    assert "mine.py failed at line 3: ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("preset", "table", "message"),
    [
        ("classify", 'text,label\na,1\nb,2\nc,"8,20"\n', "data.label_joiner=','"),
        ("squad:v1", "question,context,answer\nWho?,A cat and a cat.,cat\n", "no answer_start"),
    ],
)
def test_a_refusal_names_what_the_table_lacks(tmp_path, capsys, preset, table, message):
    (tmp_path / "a.csv").write_text(table)
    assert main(["inspect", "--config", preset, "--data", str(tmp_path / "a.csv")]) == 2
    assert message in capsys.readouterr().err
