"""A stand-in for the Hugging Face hub's data sets, on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_ROUTE = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?")


class DataHub:
    """`repos` holds each one's files, at every revision."""

    def __init__(self) -> None:
        self.repos: dict[str, dict[str, bytes]] = {}
        self.downloads: list[str] = []
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self) -> None:
                self._begin()

            def do_GET(self) -> None:
                self.wfile.write(self._begin())

            def _begin(self) -> bytes:
                status, headers, body = hub._answer(self.command, unquote(urlsplit(self.path).path))
                self.send_response(status)
                for name, value in (headers | {"Content-Length": str(len(body))}).items():
                    self.send_header(name, value)
                self.end_headers()
                return body

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, method: str, path: str) -> tuple[int, dict[str, str], bytes]:
        if not (route := _ROUTE.fullmatch(path)) or route[1] not in self.repos:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        repo, action, revision, name = route.groups()
        files, commit = self.repos[repo], revision if len(revision or "") == 40 else "c" * 40
        tags = {each: hashlib.sha1(data).hexdigest() for each, data in files.items()}
        if action == "resolve":
            self.downloads += [f"{repo}/{name}"] * (method == "GET")
            return 200, {"X-Repo-Commit": commit, "ETag": f'"{tags[name]}"'}, files[name]
        tree = [{"type": "file", "path": each, "size": len(files[each]), "oid": tags[each]} for each in files]
        return 200, {}, json.dumps(tree if action == "tree" else {"id": repo, "sha": commit}).encode()
