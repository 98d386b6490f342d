"""The guard's rule, checked without opening a socket."""

import pytest

from tests.buckets.client import outside_host


@pytest.mark.parametrize(
    ("event", "args", "refused"),
    [
        ("socket.connect", (None, ("192.0.2.1", 443)), "192.0.2.1"),
        ("socket.connect", (None, ("127.0.0.1", 443)), None),
        ("socket.getaddrinfo", ("storage.invalid", 443), "storage.invalid"),
        ("socket.getaddrinfo", ("127.0.0.1", 443), None),
        ("open", ("storage.invalid", "r"), None),
    ],
)
def test_only_loopback_is_allowed(event, args, refused):
    assert outside_host(event, args) == refused
