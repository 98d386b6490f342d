import threading

import pytest

from tests.buckets.client import Client
from tests.buckets.fake_gcs import FakeGcs


@pytest.fixture(scope="session")
def server():
    with FakeGcs() as fake:
        threading.Thread(target=fake.serve_forever, daemon=True).start()
        yield fake
        fake.shutdown()


@pytest.fixture(scope="session")
def client(server, tmp_path_factory):
    client = Client(server.address, tmp_path_factory.mktemp("home"))
    yield client
    client.close()


@pytest.fixture
def bucket(server):
    """Empty, and without latency."""
    server.objects.clear()
    server.unknown.clear()
    server.failures.clear()
    server.start_counting()
    yield server
    assert not server.unknown
