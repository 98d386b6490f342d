"""Which failures of gcsfs and TensorStore count as damage."""

import asyncio
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from roberta_jax.checkpoints.orbax_store import CheckpointStore, CheckpointWriter
from roberta_jax.checkpoints.read_errors import DamagedCheckpoint
from roberta_jax.errors import RunError
from roberta_jax.storage import as_path

# Too large for TensorStore to keep it inside its index.
ARRAYS = {"kernel": np.random.default_rng(0).random((64, 64), np.float32)}
ARRAY_FILES = r"parameters/ocdbt\.process_0/d/"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    writer = CheckpointWriter(CheckpointStore(as_path(folder)))
    writer.save(7, ARRAYS, ARRAYS, {"step": 7})
    writer.wait()
    return folder


def read(folder):
    """Without the libraries' pauses between tries."""
    import gcsfs.retry
    from orbax.checkpoint._src.serialization import tensorstore_utils

    retries = {"gcs_request_retries": {"max_retries": 1, "initial_delay": "1ms"}}
    with (
        mock.patch.object(
            gcsfs.retry, "asyncio", SimpleNamespace(sleep=lambda _: asyncio.sleep(0))
        ),
        mock.patch.dict(tensorstore_utils._DEFAULT_OCDBT_TS_CONTEXT, retries),
    ):
        store = CheckpointStore(as_path(folder))
        (step,) = store.steps()
        return store.read_progress(step), store.read_parameters(step, ARRAYS)


@pytest.mark.parametrize(
    ("pattern", "status", "cause"),
    [
        ("^saved", 403, "Forbidden"),
        ("commit_success", 503, "Service Unavailable"),
        ("progress/metadata", 429, "Too Many Requests"),
        ("_METADATA", 502, "ProxyError"),
        ("manifest", 401, "Unauthorized"),
        (ARRAY_FILES, 403, "PERMISSION_DENIED"),
        (ARRAY_FILES, 410, "410|Gone"),
        (ARRAY_FILES, 429, "retry attempts failed"),
        (ARRAY_FILES, 500, "retry attempts failed"),
    ],
)
def test_the_services_failure_is_named_and_is_no_damage(
    bucket, client, folder, pattern, status, cause
):
    url = bucket.upload(folder, "saved")
    bucket.failures = {pattern: status}
    with pytest.raises(RunError, match=f"Reading {url}.* failed: .*({cause})"):
        client(read, url)


@pytest.mark.parametrize("kept_bytes", [None, 0, 100])
def test_missing_bytes_are_damage(bucket, client, folder, kept_bytes):
    url = bucket.upload(folder, "saved")
    arrays = [name for name in bucket.objects if "parameters/ocdbt" in name]
    largest = max(arrays, key=lambda name: len(bucket.objects[name].data))
    data = bucket.objects.pop(largest).data
    if kept_bytes is not None:
        bucket.put(largest, data[:kept_bytes])
    with pytest.raises(DamagedCheckpoint):
        client(read, url)
