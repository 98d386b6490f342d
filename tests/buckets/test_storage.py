import pytest

from roberta_jax.checkpoints.orbax_store import COMMIT_FILE, CheckpointStore
from roberta_jax.corpus.sources import RawText
from roberta_jax.errors import InputError
from roberta_jax.outputs import write_new
from roberta_jax.storage import Path, bucket_files, read_ahead, read_json, read_range, write_whole
from roberta_jax.text.readers.files import find_files
from tests.buckets.fake_gcs import url


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_what_another_process_wrote_is_seen_at_once(bucket, client):
    folder = Path(url("run"))
    bucket.put("run/a.json", b"1")
    assert client(names, folder) == ["a.json"]
    bucket.put("run/a.json", b"1234")
    bucket.put("run/b.json", b"2")
    assert client((folder / "b.json").exists)
    assert client(read_json, folder / "a.json") == 1234
    del bucket.objects["run/a.json"]
    assert client(names, folder) == ["b.json"]


def test_a_new_file_replaces_no_object(bucket, client):
    path = Path(url("out.json"))
    client(write_new, path, b"1")
    with pytest.raises(InputError, match="out-2.json"):
        client(write_new, path, b"2")
    assert [client(read_json, x) for x in (path, path.with_name("out-2.json"))] == [1, 2]


def test_a_checkpoint_counts_once_it_is_committed(bucket, client):
    store = CheckpointStore(Path(url("checkpoints")))
    for name in (f"1/{COMMIT_FILE}", "1/weights", "10/weights"):
        bucket.put(f"checkpoints/{name}", b"x")
    assert client(store.steps) == [1]
    bucket.put(f"checkpoints/10/{COMMIT_FILE}", b"x")
    assert client(store.steps) == [1, 10]
    assert bucket.count("upload", "delete") == 0
    client(store.keep_only, [10])
    assert set(bucket.under("checkpoints")) == {f"10/{COMMIT_FILE}", "10/weights"}


def test_a_range_is_one_request_and_never_short(bucket, client):
    path = Path(url("file"))
    client(write_whole, path, b"0123456789")
    bucket.start_counting()
    assert client(read_range, path, 2, 5) == b"234"
    assert bucket.requests == [("download", "file")]
    with pytest.raises(InputError, match="cut short"):
        client(read_range, path, 8, 12)


def test_a_listing_holds_only_the_folders_files(bucket, client):
    for name in ("text/", "text/a", "text/more/", "text/more/b", "text2/c"):
        bucket.put(name, b"" if name.endswith("/") else b"abc")
    found = client(bucket_files, Path(url("text")))
    assert found == {Path(url("text/a")): 3, Path(url("text/more/b")): 3}


def test_text_is_found_in_folders_that_the_cloud_console_made(bucket, client):
    for name in ("", "a/", "a/z.txt", "a.txt", ".hidden/b.txt"):
        bucket.put(f"text/{name}", b"Text." if name.endswith(".txt") else b"")
    expected = [Path(url("text/a/z.txt")), Path(url("text/a.txt"))]
    assert client(find_files, [url("text")]) == expected
    assert client(find_files, [url("text/*/z.txt")]) == expected[:1]
    with pytest.raises(InputError, match="does not work in a bucket"):
        client(find_files, [url("text/**/*.txt")])


def test_only_a_file_with_content_is_a_stray(bucket, client):
    bucket.put("crawl/0.jsonl", b'{"text": "Rain."}')
    bucket.put("crawl/_SUCCESS", b"")
    assert url("crawl/0.jsonl") in client(RawText((url("crawl"),)).files)
    bucket.put("crawl/task.log", b"Started.")
    with pytest.raises(InputError, match="task.log"):
        client(RawText((url("crawl"),)).files)


def test_reading_ahead_keeps_the_order_and_does_not_take_everything():
    items = iter(range(100))
    results = read_ahead(str, items)
    assert [next(results) for _ in range(30)] == [str(item) for item in range(30)]
    assert next(items) < 50
