import json

import pytest

from roberta_jax.storage import Path
from roberta_jax.training.logs import ROWS_PER_PART, open_log
from tests.buckets.fake_gcs import url

RUN = Path(url("run"))


def log(folder, start, stop, attempt, killed=False):
    """Resume after `start` rows and write up to `stop`."""
    opened = open_log(folder, start, start)
    for step in range(start + 1, stop + 1):
        opened.write({"step": step, "attempt": attempt})
        if step % (ROWS_PER_PART // 2) == 0:
            opened.flush()
    (opened.flush if killed else opened.close)()


def attempts(metrics):
    rows = [json.loads(line) for line in metrics.splitlines()]
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1))
    return "".join(row["attempt"] for row in rows)


@pytest.mark.parametrize("kept", [0, 700, 1000, 2100])
def test_a_killed_run_resumes_without_lost_or_repeated_rows(bucket, client, kept):
    client(log, RUN, 0, 2200, "a", killed=True)
    assert [part.count(b"\n") for part in bucket.under("run/metrics").values()] == [1000, 1000, 200]
    client(log, RUN, kept, kept + 5, "b")
    assert attempts(bucket.under("run")["metrics.jsonl"]) == "a" * kept + "b" * 5
    assert not bucket.under("run/metrics")


def test_rows_that_a_resume_dropped_do_not_return(bucket, client):
    client(log, RUN, 0, 9, "a")
    client(log, RUN, 2, 5, "b", killed=True)
    client(log, RUN, 4, 6, "c")
    assert attempts(bucket.under("run")["metrics.jsonl"]) == "aabbcc"


def test_the_log_survives_moves_between_disk_and_bucket(bucket, client, tmp_path):
    (tmp_path / "first").mkdir()
    client(log, Path(tmp_path / "first"), 0, 3, "a")
    bucket.upload(tmp_path / "first", "run")
    client(log, RUN, 2, 6, "b", killed=True)
    back = bucket.download("run", tmp_path / "back")
    client(log, Path(back), 5, 7, "c")
    assert attempts((back / "metrics.jsonl").read_text()) == "aabbbcc"

    # Copying over the old folder leaves its parts there.
    bucket.upload(back, "run")
    client(log, RUN, 7, 8, "d")
    assert attempts(bucket.under("run")["metrics.jsonl"]) == "aabbbccd"
