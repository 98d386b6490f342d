"""A process in which gs:// leads to the fake and nowhere else.

The client libraries read their settings once, so they cannot share pytest's process.
"""

import os
import pathlib
import pickle
import subprocess
import sys
import traceback

ROOT = pathlib.Path(__file__).parents[2]
LOOPBACK = ("127.0.0.1", "::1", "localhost")
FOR_SPEED = (
    "XLA_FLAGS",
    "JAX_COMPILATION_CACHE_DIR",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS",
    "TF_USE_LEGACY_KERAS",
)


def environment(address, home):
    """A short list, so that no credential or endpoint of the developer's is inherited."""
    return {
        "PATH": os.defpath,
        "HOME": str(home),
        "JAX_PLATFORMS": "cpu",
        "TPU_SKIP_MDS_QUERY": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        **{name: os.environ[name] for name in FOR_SPEED},
        # google-auth, and gcsfs's telemetry.
        "NO_GCE_CHECK": "true",
        **{f"GCE_METADATA_{part}": address for part in ("HOST", "ROOT", "IP")},
        # gcsfs and google-cloud-storage. The experimental class asks for the layout over gRPC.
        "STORAGE_EMULATOR_HOST": f"http://{address}",
        "FSSPEC_GS_TOKEN": "anon",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        # TensorStore. Given a token, it looks for no other credentials.
        "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
        "TENSORSTORE_GCS_BACKEND": "gcs",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "fake",
        # Python's guard cannot see curl or gRPC; a stray request of theirs would go to the fake.
        **{f"{scheme}_proxy": f"http://{address}" for scheme in ("http", "https", "grpc")},
        "no_proxy": "127.0.0.1",
    }


class Client:
    """Calling it runs a module-level function in the process, and returns or raises the same."""

    def __init__(self, address, home):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.buckets.client"],
            cwd=ROOT,
            env=environment(address, home),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def __call__(self, function, *args, **kwargs):
        pickle.dump((function, args, kwargs), self.process.stdin)
        self.process.stdin.flush()
        result, error, refused = pickle.load(self.process.stdout)
        assert not refused, f"The client tried to reach {refused}."
        if error:
            raise error
        return result

    def close(self):
        self.process.kill()
        self.process.communicate()


def outside_host(event, args):
    """The host that an audited socket call names, unless it is loopback."""
    if event in ("socket.connect", "socket.sendto"):
        host = args[1][0] if isinstance(args[1], tuple) else None
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = args[0]
    else:
        return None
    return None if host in LOOPBACK else host


def _confine(refused):
    """Refusals are recorded too, because these libraries swallow errors."""

    def refuse(what):
        refused.append(what)
        raise PermissionError(f"{what} is not loopback")

    def audit(event, args):
        if host := outside_host(event, args):
            refuse(host)

    sys.addaudithook(audit)
    import grpc

    for module in (grpc, grpc.aio):
        module.secure_channel = module.insecure_channel = lambda target, *_, **__: refuse(target)
    from orbax.checkpoint._src.path import gcs_utils

    # Without its gRPC client, Orbax asks google-cloud-storage for the bucket's layout.
    assert gcs_utils._get_storage_control_client
    gcs_utils._get_storage_control_client = lambda: None


def _serve():
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    refused = []
    _confine(refused)
    while sys.stdin.buffer.peek():
        function, args, kwargs = pickle.load(sys.stdin.buffer)
        result = error = None
        try:
            result = function(*args, **kwargs)
        except Exception as raised:
            error = raised
            error.add_note(traceback.format_exc())
        results.write(pickle.dumps((result, error, refused)))
        results.flush()
        refused.clear()


if __name__ == "__main__":
    _serve()
