"""A server on loopback that demands credentials, for git repositories and package registries.

It is also a proxy that leads every name to itself, so that tests can use names without reaching any host.
"""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import os
import socket
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from whorl.safety.credentials.authority import Authority

_TLS_HANDSHAKE = b"\x16"


class Seen(NamedTuple):
    method: str
    host: str
    path: str
    authorization: str | None


class Page(NamedTuple):
    body: bytes = b""
    kind: str = "application/octet-stream"
    status: int = 200
    headers: dict[str, str] = {}


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class PrivateServer(ThreadingHTTPServer):
    """It speaks both HTTP and HTTPS on its one port. Paths under `/public/` need no credential."""

    daemon_threads = True

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.port = folder, self.server_address[1]
        self.accepted: set[str] = set()
        """Values of the `Authorization` header."""
        self.pages: dict[str, Page] = {}
        self.seen: list[Seen] = []
        self.authority = Authority()
        folder.mkdir()
        self.certificate = folder / "authority.pem"
        self.certificate.write_text(self.authority.certificate)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def url(self, scheme: str = "https") -> str:
        return f"{scheme}://localhost:{self.port}"

    def signed(self) -> list[Seen]:
        return [request for request in self.seen if request.authorization]

    def add_repository(self, path: str) -> Path:
        repository = self.folder / path.lstrip("/")
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", repository], check=True)
        return repository

    def add_wheel(self, index: str, name: str) -> None:
        """Its file lies outside the index's folder, as on most servers."""
        archive, info = io.BytesIO(), f"{name}-1.0.dist-info"
        with zipfile.ZipFile(archive, "w") as wheel:
            wheel.writestr(f"{name}.py", "VALUE = 42\n")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
        file = f"{name}-1.0-py3-none-any.whl"
        self.pages[f"/files/{file}"] = Page(archive.getvalue())
        self.pages[f"{index}/{name}/"] = Page(f'<a href="/files/{file}">{file}</a>'.encode(), "text/html")

    def add_npm_package(self, registry: str, name: str) -> None:
        """`registry` is a whole address."""
        manifest = {"name": name, "version": "1.0.0"}
        tarball = _tarball(
            "package", {"package.json": json.dumps(manifest), "index.js": "module.exports = 42"}
        )
        path = f"{name}/-/package-1.0.0.tgz"
        dist = {"tarball": f"{registry}/{path}", "shasum": hashlib.sha1(tarball).hexdigest()}
        listing = {
            "name": name,
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": manifest | {"dist": dist}},
        }
        base = urlsplit(registry).path
        self.pages[f"{base}/{name}"] = Page(json.dumps(listing).encode(), "application/json")
        self.pages[f"{base}/{path}"] = Page(tarball)

    def add_crate(self, origin: str, name: str) -> None:
        """The index is at `/index/`."""
        manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n'
        crate = _tarball(f"{name}-1.0.0", {"Cargo.toml": manifest, "src/lib.rs": ""})
        checksum = hashlib.sha256(crate).hexdigest()
        entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
        settings = {"dl": f"{origin}/crates", "auth-required": True}
        self.pages["/index/config.json"] = Page(json.dumps(settings).encode(), "application/json")
        self.pages[f"/index/{name[:2]}/{name[2:4]}/{name}"] = Page(json.dumps(entry).encode(), "text/plain")
        self.pages[f"/crates/{name}/1.0.0/download"] = Page(crate)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: PrivateServer

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            self._start_tls("localhost")
            super().handle()

    def finish(self) -> None:
        super().finish()
        self.connection.close()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_CONNECT(self) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self._start_tls(self.path.rpartition(":")[0])
        self.close_connection = False

    def do_GET(self) -> None:
        body, target = self._read_body(), urlsplit(self.path)
        path, authorization = unquote(target.path), self.headers["Authorization"]
        self.server.seen.append(Seen(self.command, self.headers["Host"], path, authorization))
        if authorization not in self.server.accepted and (authorization or not path.startswith("/public/")):
            self._send(Page(status=401, headers={"WWW-Authenticate": 'Basic realm="private"'}))
        elif path in self.server.pages:
            self._send(self.server.pages[path])
        elif ".git/" in path:
            self._send(self._ask_git(path, target.query, body))
        else:
            self._send(Page(status=404))

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def _start_tls(self, host: str) -> None:
        if self.connection.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE:
            self.request = self.server.authority.context_for(host).wrap_socket(self.connection, True)
            self.setup()

    def _read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _ask_git(self, path: str, query: str, body: bytes) -> Page:
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "someone",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
        }
        answer = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = answer.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Page(content, fields.get("Content-Type", "text/plain"), int(fields.get("Status", "200")[:3]))

    def _send(self, page: Page) -> None:
        body, headers = page.body, {"Content-Type": page.kind, **page.headers}
        if page.kind == "application/json" and "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        self.send_response(page.status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def _tarball(folder: str, texts: dict[str, str]) -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, text in texts.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()
