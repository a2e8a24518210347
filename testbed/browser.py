"""Headless Chromium, driven over its debugging pipe."""

import base64
import itertools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
    "--remote-debugging-pipe",
)


class Browser:
    def __init__(self, profile: Path) -> None:
        flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM or "", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self.events: list[dict[str, Any]] = []
        self._numbers, self._unread = itertools.count(1), b""
        self._tab: dict[str, Any] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")

    @property
    def fetched(self) -> list[str]:
        """Every address that was asked for since `open`, other than `data:` ones."""
        asked = (each["params"] for each in self.events if each["method"] == "Network.requestWillBeSent")
        return [url for each in asked if not (url := each["request"]["url"]).startswith("data:")]

    @property
    def complaints(self) -> list[dict[str, Any]]:
        """Exceptions, and whatever the page's policy had to block."""
        return [
            each for each in self.events if each["method"] in ("Runtime.exceptionThrown", "Log.entryAdded")
        ]

    def open(self, page: Path, fragment: str = "") -> None:
        self.events.clear()
        self.call("Page.navigate", url=page.as_uri() + fragment)
        while not any(each["method"] == "Page.loadEventFired" for each in self.events):
            self.events.append(self._receive())

    def evaluate(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in answer:
            raise AssertionError(answer)
        return answer["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        return list(self.evaluate(f"{_all(selector)}.map(each => each.textContent)"))

    def click(self, selector: str, text: str = "") -> None:
        self.evaluate(f"{_all(selector)}.find(each => each.textContent.includes({json.dumps(text)})).click()")

    def enter(self, selector: str, text: str) -> None:
        self.evaluate(f"{_all(selector)}[0].focus(); {_all(selector)}[0].select()")
        self.call("Input.insertText", text=text)
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter")

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def call(self, method: str, **params: Any) -> dict[str, Any]:
        assert self._process.stdin
        request = {"id": next(self._numbers), "method": method, "params": params, **self._tab}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != request["id"]:
            self.events.append(message)
        if "error" in message:
            raise AssertionError(message)
        return dict(message["result"])

    def close(self) -> None:
        with self._process:
            os.killpg(self._process.pid, signal.SIGKILL)

    def _receive(self) -> dict[str, Any]:
        assert self._process.stdout
        while b"\0" not in self._unread:
            if not (data := self._process.stdout.read(1 << 20)):
                raise EOFError("Chromium has ended.")
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return dict(json.loads(message))


def _all(selector: str) -> str:
    return f"[...document.querySelectorAll({json.dumps(selector)})]"
