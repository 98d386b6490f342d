"""Tables, inputs and corpora as people and their tools save them."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pyarrow
import pytest

import roberta_jax
from roberta_jax import InputError
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.documents import Reading
from tests.tasks.samples import read_inputs


@pytest.fixture
def texts(tmp_path):
    def read(name, content, column="text"):
        (tmp_path / name).write_text(content)
        return [x.text(column) for x in read_inputs(tmp_path / name, Columns([column]), "utf-8")]

    return read


@pytest.fixture
def corpus(tmp_path):
    def read(name, content, **reading):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(Reading(**reading).lines(tmp_path / name))

    return read


@pytest.mark.parametrize(
    "content",
    [
        "kind,words\nimage,a cat\ntext,a dog\nsound,a bark\n",
        ",kind\n0,text\n1,image\n",
        "kind\nimage\ntext\nsound\n",
        "words\nhello\nwrite, text, or ring\nlate, cold, and wet\n",
        "n;words\n1;write, text, or ring\n2;late, cold, and wet\n",
        'n,kind,words\n1,mail,"first\nsecond,text\nthird,fourth"\n',
    ],
)
def test_a_cell_with_a_columns_name_is_no_header(texts, corpus, content):
    for read in (texts, corpus):
        with pytest.raises(InputError, match="a.csv, line 1: no column 'text'"):
            read("a.csv", content)


@pytest.mark.parametrize(
    ("title", "count"),
    [
        ("Notes\n\n", 1),
        ("Notes,,\n,,\n", 1),
        ("Notes, by day\n", 1),
        ("Saved,Monday,\nBy,Ines,\n", 2),
        ("Notes, by day, week, month, year\n", 1),
    ],
)
def test_lines_of_title_are_counted(texts, caplog, title, count):
    assert texts("a.csv", title + "n,text,day\n1,wet,2\n") == ["wet"]
    assert f"lines above the header, skipped: {count}." in caplog.text


@pytest.mark.parametrize("first", ["Write, text, or ring", "text, please", "No; text; later"])
def test_prose_that_holds_a_columns_name_is_prose(texts, first):
    assert texts("a.txt", f"{first}\nLate, cold, and wet\n") == [first, "Late, cold, and wet"]


@pytest.mark.parametrize(
    "content",
    [
        "id,body\n1,wet\n",
        '\nTicket ID;Body\r\n1;"wind; rain"\r\n\r\n2;wet, cold\r\n',
        '"id","body"\n1,"two\nlines"\n',
        ",body\n0,wet\n",
        "id ,body,\n  \n1,wet,\n",
        "n\tbody\n1\twet\n",
        "Unnamed: 0,What did you think of it?\n0,wet\n",
        "#,टिप्पणी\n1,wet\n",
        'id,body,label\n1,"' + "wet\n" * 30 + '",a\n',
    ],
)
def test_a_table_that_lacks_the_column_is_refused_under_any_name(texts, content):
    with pytest.raises(InputError, match="has no column 'text'.*text_columns.*JSON Lines"):
        texts("a.txt", content)


@pytest.mark.parametrize(
    "lines",
    [
        ["yes,please"],
        ["yes,please", "no,thanks", "It rained."],
        ["Yes, please", "No, thanks"],
        ["\tChapter One", "\tIt was a dark night."],
        ['no,"thanks', *["It rained."] * 300],
        ["1,000", "2,000"],
    ],
)
def test_texts_with_commas_are_no_table(texts, lines):
    assert texts("a.txt", "\n".join(lines)) == lines


def test_a_table_that_is_read_as_lines_is_pointed_out(texts, caplog):
    assert texts("a.txt", "Notes\nn,text\n1,wet\n") == ["Notes", "n,text", "1,wet"]
    assert "a.txt, line 2 could be a table's" in caplog.text


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_a_code_fence_is_refused(texts, name):
    with pytest.raises(InputError, match=f"{name} begins with ```csv, a Markdown code fence"):
        texts(name, "\n```csv\ntext\nwet\n```\n")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "n,text,\n1,dry,\n2,wind, rain\n"),
        ("a.csv", "text;;n\ndry;;1\nwind; rain;2\n"),
        ("a.tsv", "n\ttext\t\n1\tdry\t\n2\twind\train\n"),
    ],
)
def test_a_cell_that_spills_into_an_unnamed_column(texts, name, content):
    with pytest.raises(InputError, match="line 3: ' ?rain' is in a column without a name"):
        texts(name, content)


def test_an_index_needs_no_name(texts):
    assert texts("a.csv", ",text,\n0,dry,\n") == ["dry"]


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.csv", 'sep=;\ntext\nwind, rain\n"two\nlines"\n', "text"),
        ("a.txt", 'sep=;\ntext\nwind, rain\n"two\nlines"\n', "text"),
        ("a.csv", 'sep=;\nwind, rain\n"two\nlines"\n', "0"),
        ("a.csv", 'text\nwind, rain\n"two\nlines"\n', "text"),
        ("a.txt", 'text\nwind, rain\n"two\nlines"\n', "text"),
        ("a.tsv", 'n\ttext\n1\twind, rain\n2\t"two\nlines"\n', "text"),
    ],
)
def test_commas_and_line_breaks_stay_in_their_cell(texts, name, content, column):
    assert texts(name, content, column) == ["wind, rain", "two\nlines"]


def test_whole_tsv_rows_are_not_joined_by_stray_quotes(texts, caplog):
    assert texts("a.tsv", 'text\tn\n"wind\t1\nrain"\t2\n') == ['"wind', 'rain"']
    assert "keep their quotation marks" in caplog.text


@pytest.mark.parametrize(
    ("between", "expected"),
    [("", []), ("\t", []), ("2\tcold\twet", ["cold\twet"]), ("2\tcold\t", ["cold\t"])],
)
def test_a_quotation_over_several_rows_does_not_join_them(texts, between, expected):
    content = f'n\ttext\n1\t"wind\n{between}\n3\train"\n'
    assert texts("a.tsv", content) == ['"wind', *expected, 'rain"']


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_a_columns_name_may_have_a_line_break(texts, delimiter):
    assert texts("a.csv", '"ticket\nnumber",text\n1,wet\n'.replace(",", delimiter)) == ["wet"]


def test_an_empty_cell_in_one_column_is_a_row(texts):
    assert texts("a.csv", 'text\nwind\n""\nrain\n') == ["wind", "", "rain"]


def test_augment_writes_one_column_as_standard_csv(texts, tmp_path):
    assert texts("a.csv", "text\nwind,\train\n") == ["wind,\train"]
    roberta_jax.augment(tmp_path / "a.csv", tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text().startswith('text\n"wind,\train"\n')


def test_augment_quotes_a_tsv_cell_with_a_line_break(texts, tmp_path):
    texts("a.tsv", 'n\tnote\ttext\n1\t"two\nlines"\twind\n')
    roberta_jax.augment(tmp_path / "a.tsv", tmp_path / "b.tsv")
    assert texts("c.tsv", (tmp_path / "b.tsv").read_text(), "note") == ["two\nlines"] * 2
    with pytest.raises(InputError, match="does not compress"):
        roberta_jax.augment(tmp_path / "a.tsv", tmp_path / "b.tsv.xz")


ARTICLES = {"Rain & wind": "It rains.\n\nIt blows.", "Stub": "", "Fog": "It is grey."}
DOCUMENTS = ["It rains.", "It blows.", "", "It is grey.", ""]
AS_JSON = "".join(json.dumps({"title": a, "text": b}) + "\n" for a, b in ARTICLES.items())
AS_TAGS = "".join(
    f'<doc id="7" url="/7" title="{title.replace("&", "&amp;")}">\n{title}\n\n{text}\n</doc>\n'
    for title, text in ARTICLES.items()
)


@pytest.mark.parametrize("content", [AS_JSON, AS_TAGS], ids=["json", "tags"])
def test_wikiextractors_files_give_only_the_articles(corpus, content):
    assert corpus("wiki_03", content) == DOCUMENTS
    assert corpus("wiki_03.bz2", bz2.compress(content.encode())) == DOCUMENTS
    assert corpus("wiki_03", content, text_columns=("title", "text"))[0] == "Rain & wind"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (AS_TAGS.removesuffix("</doc>\n"), "line 13: this <doc> has no </doc>"),
        (AS_TAGS + "More.\n", "line 18: text outside"),
        ('{"content": "It rains."}\n', "line 1: no column 'text'"),
    ],
    ids=range(3),
)
def test_markup_never_becomes_training_text(corpus, content, message):
    with pytest.raises(InputError, match=message):
        corpus("part-00", content)


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("XZ", lzma.compress),
        ("zst", lambda data: pyarrow.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files(corpus, suffix, compress):
    packed = compress(AS_JSON.encode())
    assert corpus(f"a.jsonl.{suffix}", packed + packed) == DOCUMENTS * 2
    for damaged in (packed[:-12], AS_JSON):
        with pytest.raises(InputError, match=f"a.jsonl.{suffix} is not a whole"):
            corpus(f"a.jsonl.{suffix}", damaged)


def test_an_archive_is_refused_as_one(corpus):
    tar, zipped = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("a.txt", "It rains.")
    for name, content in (("a.tar.gz", tar), ("a.tgz", tar), ("a.csv.zip", zipped)):
        with pytest.raises(InputError, match=f"{name} is an archive"):
            corpus(name, content.getvalue())
