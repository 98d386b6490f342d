"""The part of the Cloud Storage JSON API that gcsfs, google-cloud-storage and TensorStore use.

Objects are written whole. There is no way to append to one, or to copy or rename it.
"""

import contextlib
import dataclasses
import http
import itertools
import json
import pathlib
import re
import threading
import time
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BUCKET = "fake"
PAGE = 1000
TIME = "2020-01-01T00:00:00.000Z"
# How gcsfs sends a small file: each part has a boundary line, headers and a blank line.
MULTIPART = re.compile(
    rb"(--\w+)\n.*?\n\n(?P<metadata>.*?)\n\1\n.*?\n\n(?P<content>.*)\n\1--", re.DOTALL
)


@dataclasses.dataclass(frozen=True)
class Stored:
    data: bytes
    generation: int


@dataclasses.dataclass(frozen=True)
class Reply:
    status: int
    body: bytes | dict = b""
    headers: dict = dataclasses.field(default_factory=dict)


MISSING = Reply(404, {"error": {"code": 404, "message": "No such object"}})


class FakeGcs(ThreadingHTTPServer):
    """One bucket. Tests reach its objects directly, as another machine would."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.objects: dict[str, Stored] = {}
        self.latency = 0.0
        # By a pattern for objects and prefixes, the status that requests for them get.
        self.failures: dict[str, int] = {}
        self.requests: list[tuple[str, str]] = []  # The kind, and the object or prefix.
        self.unknown: list[str] = []
        self.most_downloads_at_once = 0
        self._downloads = 0
        self._uploads: dict[str, bytes] = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def put(self, name, data):
        self.objects[name] = Stored(data, next(self._numbers))

    def under(self, folder):
        """Contents by relative name."""
        return {
            name.removeprefix(f"{folder}/"): stored.data
            for name, stored in list(self.objects.items())
            if name.startswith(f"{folder}/")
        }

    def upload(self, source: pathlib.Path, folder):
        for file in source.rglob("*"):
            if file.is_file():
                self.put(f"{folder}/{file.relative_to(source)}", file.read_bytes())
        return url(folder)

    def download(self, folder, target: pathlib.Path):
        for name, data in self.under(folder).items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(data)
        return target

    def start_counting(self, latency=0.0):
        self.requests, self.most_downloads_at_once, self.latency = [], 0, latency

    def count(self, *kinds):
        return sum(kind in kinds for kind, _ in self.requests)

    def answer(self, method, target, headers, body):
        parts = urllib.parse.urlsplit(target)
        query = dict(urllib.parse.parse_qsl(parts.query))
        path = parts.path.partition("/storage/v1/b/")[2].split("/", 2)
        downloads = query.get("alt") == "media"
        with self._lock:
            self._downloads += downloads
            self.most_downloads_at_once = max(self.most_downloads_at_once, self._downloads)
        time.sleep(self.latency)
        with self._lock:
            self._downloads -= downloads
            subject = urllib.parse.unquote(path[2]) if path[2:] else query.get("prefix", "")
            for pattern, status in self.failures.items():
                if re.search(pattern, subject):
                    message = http.HTTPStatus(status).phrase
                    return Reply(status, {"error": {"code": status, "message": message}})
            match method, *map(urllib.parse.unquote, path):
                case _, bucket, *_ if bucket not in (BUCKET, ""):
                    return MISSING
                case "GET", bucket if bucket:
                    self.requests.append(("bucket", bucket))
                    return Reply(200, {"name": bucket, "locationType": "region"})
                case "GET", _, "o":
                    return self._list(query)
                case "GET", _, "o", name:
                    return self._get(name, query, headers)
                case "POST", _, "o":
                    return self._upload(query, headers, body)
                case "DELETE", _, "o", name:
                    self.requests.append(("delete", name))
                    return self._unmet(name, query) or (
                        Reply(204) if self.objects.pop(name, None) else MISSING
                    )
            self.unknown.append(f"{method} {target}")
            return Reply(400)

    def _describe(self, name):
        stored = self.objects[name]
        return {
            "kind": "storage#object",
            "bucket": BUCKET,
            "name": name,
            "size": str(len(stored.data)),
            "generation": str(stored.generation),
            "metageneration": "1",
            "timeCreated": TIME,
            "updated": TIME,
        }

    def _unmet(self, name, query):
        generation = str(self.objects[name].generation) if name in self.objects else "0"
        if query.get("ifGenerationMatch", generation) != generation:
            return Reply(412)
        return Reply(304) if query.get("ifGenerationNotMatch") == generation else None

    def _list(self, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        self.requests.append(("list", prefix))
        entries = set()
        for name in list(self.objects):
            if name.startswith(prefix) and (
                query.get("startOffset", "") <= name < query.get("endOffset", "\U0010ffff")
            ):
                rest = name.removeprefix(prefix)
                head, cut, _ = rest.partition(delimiter) if delimiter else (rest, "", "")
                entries.add((prefix + head + cut, bool(cut)))
        left = sorted(entry for entry in entries if entry[0] > query.get("pageToken", ""))
        page = left[: min(PAGE, int(query.get("maxResults", PAGE)))]
        listing = {
            "kind": "storage#objects",
            "items": [self._describe(name) for name, is_folder in page if not is_folder],
            "prefixes": [name for name, is_folder in page if is_folder],
            "nextPageToken": page[-1][0] if len(page) < len(left) else None,
        }
        return Reply(200, {key: value for key, value in listing.items() if value})

    def _get(self, name, query, headers):
        downloads = query.get("alt") == "media"
        self.requests.append(("download" if downloads else "describe", name))
        stored = self.objects.get(name)
        if not stored or int(query.get("generation", stored.generation)) != stored.generation:
            return MISSING
        if unmet := self._unmet(name, query):
            return unmet
        if not downloads:
            return Reply(200, self._describe(name))
        about = {"x-goog-generation": stored.generation, "x-goog-metageneration": 1}
        if "Range" not in headers:
            return Reply(200, stored.data, about)
        size = len(stored.data)
        first, last = headers["Range"].removeprefix("bytes=").split("-")
        start = int(first) if first else max(0, size - int(last))
        stop = min(size, int(last) + 1) if first and last else size
        if start >= size:
            return Reply(416, b"Request range not satisfiable")
        about["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        return Reply(206, stored.data[start:stop], about)

    def _upload(self, query, headers, body):
        if query.get("uploadType") == "multipart":
            parts = MULTIPART.fullmatch(body)
            name, body = json.loads(parts["metadata"])["name"], parts["content"]
        else:
            name = query["name"]
        self.requests.append(("upload", name))
        if upload := query.get("upload_id"):
            body = self._uploads[upload] = self._uploads[upload] + body
            if headers["Content-Range"].endswith("/*"):
                return Reply(308, headers={"Range": f"bytes=0-{len(body) - 1}"})
            del self._uploads[upload]
        elif query["uploadType"] == "resumable":
            upload = str(next(self._numbers))
            self._uploads[upload] = b""
            session = urllib.parse.urlencode(query | {"upload_id": upload})
            location = f"http://{self.address}/upload/storage/v1/b/{BUCKET}/o?{session}"
            return Reply(200, headers={"Location": location})
        if unmet := self._unmet(name, query):
            return unmet
        self.put(name, body)
        return Reply(200, self._describe(name))


def url(name):
    return f"gs://{BUCKET}/{name}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # gcsfs asks for an object and a listing at once, and drops the slower.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.answer(self.command, self.path, self.headers, body)
        content = json.dumps(reply.body).encode() if isinstance(reply.body, dict) else reply.body
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = respond

    def log_message(self, *_):
        pass
