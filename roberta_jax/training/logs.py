"""metrics.jsonl and TensorBoard events, on a disk or in a bucket."""

import json
import tempfile
import time
from typing import Any

from tensorboardX import SummaryWriter

from roberta_jax.storage import Path, in_bucket, write_whole

METRICS_FILE = "metrics.jsonl"
ROWS_PER_PART = 1000
SECONDS_BETWEEN_UPLOADS = 60


class DiskLog:
    """Opening it drops the rows after `kept_rows`, which the resumed run will write again."""

    def __init__(self, folder: Path, kept_rows: int, step: int) -> None:
        self._path = folder / METRICS_FILE
        if self._path.exists():
            lines = self._path.read_text().splitlines(keepends=True)
            if len(lines) > kept_rows:
                write_whole(self._path, "".join(lines[:kept_rows]))
        self._events = _Events(folder / "tensorboard", step)

    def write(self, row: dict[str, Any]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        self._events.write(row)

    def flush(self) -> None:
        self._events.flush()

    def close(self) -> None:
        self._events.close()


class BucketLog:
    """A bucket cannot append, so rows go into parts; metrics.jsonl is written on closing."""

    def __init__(self, folder: Path, kept_rows: int, step: int) -> None:
        self._folder = folder
        parts = sorted((folder / "metrics").glob("*.jsonl"))
        self._lines = "".join(part.read_text() for part in parts).splitlines(True)[:kept_rows]
        self._first_open_part = len(self._lines) // ROWS_PER_PART
        for stale in parts[self._first_open_part + 1 :]:
            stale.unlink()
        self._staging = tempfile.TemporaryDirectory()
        self._events = _Events(Path(self._staging.name), step)
        self._uploaded_at = time.monotonic()

    def write(self, row: dict[str, Any]) -> None:
        self._lines.append(json.dumps(row) + "\n")
        self._events.write(row)
        if time.monotonic() - self._uploaded_at > SECONDS_BETWEEN_UPLOADS:
            self.flush()

    def flush(self) -> None:
        for first in range(self._first_open_part * ROWS_PER_PART, len(self._lines), ROWS_PER_PART):
            part = self._folder / "metrics" / f"{first // ROWS_PER_PART:06d}.jsonl"
            write_whole(part, "".join(self._lines[first : first + ROWS_PER_PART]))
        self._first_open_part = len(self._lines) // ROWS_PER_PART
        self._events.flush()
        for events in Path(self._staging.name).iterdir():
            write_whole(self._folder / "tensorboard" / events.name, events.read_bytes())
        self._uploaded_at = time.monotonic()

    def close(self) -> None:
        self._events.close()
        self.flush()
        if self._lines:
            write_whole(self._folder / METRICS_FILE, "".join(self._lines))
        self._staging.cleanup()


def open_log(folder: Path, kept_rows: int, step: int) -> DiskLog | BucketLog:
    return (BucketLog if in_bucket(folder) else DiskLog)(folder, kept_rows, step)


class _Events:
    """One TensorBoard file for each start of the run, created with its first row."""

    def __init__(self, folder: Path, step: int) -> None:
        self._folder, self._step = folder, step
        self._writer: SummaryWriter | None = None

    def write(self, row: dict[str, Any]) -> None:
        if self._writer is None:
            self._writer = SummaryWriter(
                str(self._folder), purge_step=self._step + 1, flush_secs=10
            )
        for name, value in row.items():
            if name != "step" and isinstance(value, int | float):
                self._writer.add_scalar(name, value, row["step"])

    def flush(self) -> None:
        if self._writer:
            self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
