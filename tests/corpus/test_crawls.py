"""Preparing many files: on several hosts, with damage, with copies, and with more files later."""

import functools
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import roberta_jax
from roberta_jax import InputError
from roberta_jax.corpus import document_keys, survey, tokenizing
from roberta_jax.corpus.prepare import prepare_corpus
from roberta_jax.corpus.prepared import PreparedCorpus
from roberta_jax.corpus.scored_rows import training_shards
from roberta_jax.corpus.shard import Gap, Sentences, tokenize_shard
from roberta_jax.corpus.sources import RawText
from roberta_jax.corpus.team import Team
from roberta_jax.storage import as_path
from tests import support


def documents(count, seed=0):
    texts = support.stories(count, seed).strip().split("\n\n")
    return [f"{text} It was day {seed} {at}." for at, text in enumerate(texts)]


def write_files(folder, texts, files, first=0):
    folder.mkdir(exist_ok=True)
    for number in range(files):
        (folder / f"{first + number:02d}.txt").write_text("\n\n".join(texts[number::files]))
    return folder


def sides(folder, tokenizer, edition=None):
    """The text of the held-out sentences, and of those for training."""
    corpus = PreparedCorpus(as_path(folder), edition)

    def texts(shard):
        own, parts = shard.sentences, []
        for start, end, gap in zip(own.starts, own.ends, own.gaps, strict=True):
            parts.append(tokenizer.decode(shard.tokens[start:end].tolist()) + "\n" * gap)
        return "".join(parts).strip().split("\n\n")

    return texts(corpus.validation), [x for shard in training_shards(corpus) for x in texts(shard)]


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(survey, "SHARD_CHARACTERS", 4000)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    tokenized = []

    def noting(lines, tokenizer):
        tokenized.append(lines)
        return tokenize_shard(lines, tokenizer)

    monkeypatch.setattr(tokenizing, "tokenize_shard", noting)
    return tokenized


class Threads(Team):
    def __init__(self, index, results, barrier):
        self.index, self.count, self.results, self.barrier = index, len(results), results, barrier

    def on_first(self, what, work):
        return self.on_each(what, lambda: None if self.index else work())[0]

    def on_each(self, what, work):
        try:
            self.results[self.index] = work()
        except BaseException:
            self.barrier.abort()
            raise
        self.barrier.wait()
        results = list(self.results)
        self.barrier.wait()
        return results


def on_hosts(count, text, tokenizer, out):
    shared = [None] * count, threading.Barrier(count, timeout=60)

    def own_text(index):
        class OwnText(RawText):  # Before Python 3.12, a cached property has one lock for all.
            survey = functools.cached_property(RawText.survey.func)

        return OwnText((str(text),), team=Threads(index, *shared))

    texts = [*map(own_text, range(count))]
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda own: prepare_corpus(own, tokenizer, as_path(out)), texts))


def test_any_hosts_give_the_same_bytes_and_finish_each_others_work(
    small_shards, tokenizer, tmp_path, monkeypatch
):
    text = write_files(tmp_path / "text", documents(60), 12)
    (text / "large.txt").write_text("\n\n".join(documents(100, seed=1)))
    on_hosts(1, text, tokenizer, tmp_path / "one")
    shards, noting = len(small_shards), tokenizing.tokenize_shard

    def killed_soon(lines, tokenizer):
        if len(small_shards) >= shards + 4:
            raise MemoryError
        return noting(lines, tokenizer)

    with monkeypatch.context() as patch, pytest.raises((MemoryError, threading.BrokenBarrierError)):
        patch.setattr(tokenizing, "tokenize_shard", killed_soon)
        on_hosts(2, text, tokenizer, tmp_path / "many")
    on_hosts(5, text, tokenizer, tmp_path / "many")
    assert shards > 10 and len(small_shards) == 2 * shards
    assert support.contents(tmp_path / "many") == support.contents(tmp_path / "one")


@pytest.mark.slow
def test_two_processes_give_one_hosts_corpus(tokenizer_folder, tmp_path):
    text = write_files(tmp_path / "text", documents(60), 5)
    expected = roberta_jax.prepare(text, tokenizer_folder, tmp_path / "one")
    words = "prepare", text, "--tokenizer", tokenizer_folder, "--out", tmp_path / "two"
    (out, _), (silent, _) = support.finish(*support.start_cluster(*words, processes=2))
    assert json.loads(out) == expected | {"out": str(tmp_path / "two")} and not silent
    assert support.contents(tmp_path / "two") == support.contents(tmp_path / "one")


def test_no_held_out_document_has_a_copy_in_training(
    small_shards, tokenizer_folder, tokenizer, tmp_path
):
    texts = documents(200)
    text = write_files(tmp_path / "text", texts + texts[::-1], 7)
    summary = roberta_jax.prepare(text, tokenizer_folder, tmp_path / "out")
    held_out, trained = sides(tmp_path / "out", tokenizer)
    assert len(set(held_out)) == len(held_out) > 2 and set(held_out) <= set(texts)
    assert sorted(trained) == sorted(2 * [x for x in texts if x not in held_out])
    assert summary["copy_share"] == 0.5


def test_nor_has_a_held_out_line_where_there_are_no_documents(
    tokenizer_folder, tokenizer, tmp_path
):
    lines = [f"On day {at} the baker carried a ladder." for at in range(600)]
    text = write_files(tmp_path / "text", ["\n".join(lines), "\n".join(lines[::-1])], 2)
    roberta_jax.prepare(text, tokenizer_folder, tmp_path / "out")
    held_out, trained = ("\n".join(x).split("\n") for x in sides(tmp_path / "out", tokenizer))
    assert len(held_out) > 20
    assert sorted(trained) == sorted(2 * [line for line in lines if line not in held_out])


def test_the_share_of_copies_is_estimated_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(document_keys, "SAMPLE_SIZE", 4096)
    rng = np.random.default_rng(0)
    distinct = rng.integers(2**64, size=70_000, dtype=np.uint64)
    keys = rng.permutation(np.r_[distinct, distinct[:10_000], [distinct[0]] * 20_000])
    one_each = Sentences.from_lengths(np.ones(1000, int), np.full(1000, Gap.DOCUMENT, np.uint8))
    sample = document_keys.sample_documents((one_each, own) for own in np.split(keys, 100))
    assert sample.copy_share == pytest.approx(0.3, abs=0.03)
    assert (sample.lowest["key"] == np.sort(distinct)[:4096]).all()


@pytest.fixture
def damaged(tmp_path):
    folder, texts = tmp_path / "crawl", documents(80)
    folder.mkdir()
    lines = [json.dumps({"text": text}).encode() + b"\n" for text in texts]
    bad = [b'{"text": "cut\n', b'{"body": "x"}\n', b'{"text": [1]}\n', b'{"text": "caf\xe9"}\n']
    (folder / "a.jsonl").write_bytes(b"".join([*lines[:5], *bad, *lines[5:60]]))
    (folder / "b.jsonl.gz").write_bytes(gzip.compress(b"".join(lines[:2]))[:20])
    (folder / "c.txt").write_bytes(b"\xff\n\n" + "\n\n".join(texts[60:79]).encode())
    (folder / "d.csv").write_text(f'text,id\na,b,c\n"{texts[79]}",1\n')
    (folder / "e.parquet").write_text("not one")
    return folder, texts


def test_one_run_lists_all_damage(damaged, tokenizer_folder, tmp_path):
    with pytest.raises(InputError, match="Mend 5 files.*skip_damaged") as error:
        roberta_jax.prepare(damaged[0], tokenizer_folder, tmp_path / "out")
    places = [f"a.jsonl, line {number}:" for number in range(6, 10)]
    places += ["b.jsonl.gz is not", "c.txt, line 1:", "d.csv, line 2:", "e.parquet is not"]
    lines = str(error.value).splitlines()[:-1]
    assert all(place in line for place, line in zip(places, lines, strict=True))
    assert not (tmp_path / "out").exists()


def test_damage_is_skipped_and_counted_on_request(damaged, tokenizer_folder, tokenizer, tmp_path):
    skip = {"data.skip_damaged": True}
    summary = roberta_jax.prepare(damaged[0], tokenizer_folder, tmp_path / "out", overrides=skip)
    assert (summary["skipped_records"], summary["cut_files"]) == (6, 2)
    assert sorted(sum(sides(tmp_path / "out", tokenizer), [])) == sorted(damaged[1])


def test_a_file_without_the_column_is_named_once(tokenizer_folder, tmp_path):
    support.write_json_lines(tmp_path / "a.jsonl", [{"body": "x"}] * 500)
    with pytest.raises(InputError, match="line 1: no column 'text'") as error:
        roberta_jax.prepare(tmp_path / "a.jsonl", tokenizer_folder, tmp_path / "out")
    assert len(str(error.value).splitlines()) == 2


def test_added_files_alone_are_tokenized_and_no_document_changes_sides(
    small_shards, tokenizer_folder, tokenizer, tmp_path
):
    old, new, out = documents(120), documents(300, seed=1), tmp_path / "out"
    text = write_files(tmp_path / "text", old, 6, first=50)
    roberta_jax.prepare(text, tokenizer_folder, out)
    before, (held_before, trained_before) = support.contents(out), sides(out, tokenizer)
    small_shards.clear()
    write_files(text, new + held_before, 9)
    summary = roberta_jax.prepare(text, tokenizer_folder, out)
    assert summary["documents"] == 420 + len(held_before)
    assert sum(lines.count("") for lines in small_shards) == 300 + len(held_before)
    assert support.contents(out).items() >= before.items()
    assert sides(out, tokenizer, edition=0) == (held_before, trained_before)
    held_out, trained = sides(out, tokenizer)
    assert set(held_out) & set(old) == set(held_before) and set(held_out) & set(new)
    assert sorted(held_out + trained) == sorted(old + new)
    after = support.contents(out)
    assert roberta_jax.prepare(text, tokenizer_folder, out) == summary
    (text / "50.txt").unlink()
    with pytest.raises(InputError, match="different prepared corpus.*all of its own"):
        roberta_jax.prepare(text, tokenizer_folder, out)
    assert support.contents(out) == after


def test_a_file_that_changes_meanwhile_is_refused(tokenizer, tmp_path):
    text = RawText((str(write_files(tmp_path / "text", documents(40), 2)),))
    assert text.digest
    (tmp_path / "text" / "01.txt").write_text("Another text.")
    with pytest.raises(InputError, match="01.txt changed while"):
        prepare_corpus(text, tokenizer, as_path(tmp_path / "out"))


def test_datatroves_layouts_are_read_as_they_are(tmp_path):
    rows = [
        {"text": text, "id": f"<urn:{at}>", "metadata": {"title": "A", "url": "?curid=1"}}
        for at, text in enumerate(["One &amp; two.\n\nThree\u2028four.", "Five."])
    ]
    (tmp_path / "lang=da").mkdir()
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (tmp_path / "lang=da" / "00000.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    table = pyarrow.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, tmp_path / "lang=da" / "000_00001.parquet")
    expected = ["One &amp; two.", "Three\u2028four.", "", "Five.", ""]
    assert [*RawText((str(tmp_path),)).lines()] == 2 * expected


def test_a_garbled_file_is_named_and_left_out(tokenizer_folder, tokenizer, tmp_path):
    texts, text = documents(300), tmp_path / "text"
    write_files(text, texts[:40], 1)
    stored = gzip.compress("\n\n".join(texts[40:]).encode(), compresslevel=0)
    (text / "a.txt.gz").write_bytes(stored.replace(b"baker", b"BAKER", 1))
    pyarrow.parquet.write_table(pyarrow.table({"text": texts[40:]}), text / "b.parquet")
    whole = (text / "b.parquet").read_bytes()
    (text / "b.parquet").write_bytes(whole[:2000] + bytes(200) + whole[2200:])
    with pytest.raises(InputError, match="a.txt.gz is not.*\n.*b.parquet is not"):
        roberta_jax.prepare(text, tokenizer_folder, tmp_path / "out")
    roberta_jax.prepare(
        text, tokenizer_folder, tmp_path / "out", overrides={"data.skip_damaged": 1}
    )
    assert sorted(sum(sides(tmp_path / "out", tokenizer), [])) == sorted(texts[:40])


def test_other_files_among_tables_are_read_only_on_request(tmp_path):
    def texts(*sources):
        return [*filter(None, RawText(tuple(str(tmp_path / x) for x in sources)).lines())]

    (tmp_path / "0.jsonl").write_text('{"text": "The baker came."}\n')
    (tmp_path / "more.txt").write_text("It rained.")
    (tmp_path / "_SUCCESS").touch()
    assert texts("") == ["The baker came.", "It rained."]
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/task.log").write_text("Started.")
    for source in ("", "*"):
        with pytest.raises(InputError, match="other files, such as .*task.log"):
            texts(source)
    assert texts("*.jsonl") == ["The baker came."]
    assert texts("*.jsonl", "logs", "0.jsonl") == ["The baker came.", "Started."]


@pytest.mark.parametrize(
    ("note", "shard"),
    [
        ("README.md", "0.txt"),
        ("Readme.txt", "0.txt"),
        ("README_zh.md", "0.txt"),
        ("LICENSE-MIT", "0.txt"),
        ("README", "AA/wiki_00"),
        ("LICENSE.txt", "0.csv"),
        ("COPYING", "guide.md"),
    ],
)
def test_a_note_on_the_data_is_not_taken_for_its_text(tmp_path, note, shard):
    (tmp_path / shard).parent.mkdir(exist_ok=True)
    (tmp_path / shard).write_text("text\nIt rained.\n")
    (tmp_path / note).write_text("A crawl.\n")
    with pytest.raises(InputError, match=f"no text to learn from: {note}. Move"):
        RawText((str(tmp_path),)).files()
    named = str(tmp_path / note), str(tmp_path / shard)
    assert RawText(named).files() == [*named]


@pytest.mark.parametrize("page", ["README.md", "tools/README", "license.txt", "READMEs.txt"])
def test_a_page_of_ones_documents_is_no_note(tmp_path, page):
    (tmp_path / "tools").mkdir()
    for name in (page, "guide.md"):
        (tmp_path / name).write_text("It rained.\n")
    assert len(RawText((str(tmp_path),)).files()) == 2
