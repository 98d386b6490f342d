"""A stored run goes on with its data, though a new run would read that otherwise."""

from roberta_jax.corpus.sources import RawText
from roberta_jax.runs.dev_set import read_dev
from roberta_jax.tasks.mlm.corpora import as_trained_on
from roberta_jax.tasks.squad.questions import Answer, Question, with_true_starts
from tests.tasks.samples import task_for
from tests.tasks.test_labels import save


def test_a_corpus_keeps_the_markup_that_was_trained_on(tmp_path):
    (tmp_path / "wiki_00").write_text('<doc id="1" title="A">\nA\n\nRain.\n</doc>\n')
    text = RawText((str(tmp_path / "wiki_00"),))
    assert next(as_trained_on(text, ["1cb3ae951b2e842a"]).lines()).startswith("<doc")
    assert as_trained_on(text, [text.survey.digest]) is as_trained_on(text, ["other"]) is text


def test_a_row_of_totals_stays(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\na,1\nb,2\nTotal,3\n")
    task = task_for("classify", {"data.regression": True})
    begun = task.resuming(task.head).reader
    assert len(begun.read(str(tmp_path / "a.csv"), "train", "utf-8")) == 3


def test_the_nearest_answer_stays():
    question = Question("Who?", "So the cat and later the cat", (Answer("cat", 9),))
    assert with_true_starts([question], has_begun=True)[0].answers == (Answer("cat", 7),)


def test_a_dev_files_class_names_give_way_to_the_training_datas_numbers(tmp_path):
    task, data = task_for("classify"), save(tmp_path / "a.csv", [0, 1])
    dev = save(tmp_path / "b.parquet", [1, 0], ["dry", "wet"])
    found = read_dev(task.reader, data, dev, "utf-8", task.reader.read(data, "train", "utf-8"))
    assert [example.label for example in found or ()] == ["1", "0"]
