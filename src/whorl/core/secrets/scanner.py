"""Kingfisher's secret scanner, in a process of its own that starts on demand and ends when it is idle.

Its rules take about 70 MB and half a second to load, which the daemon should not pay for at rest.
"""

import contextlib
import json
import logging
import os
import select
import sys
import threading
from pathlib import Path

from whorl.core import processes
from whorl.core.interpreter import python_command

_IDLE_SECONDS = 120
_TIMEOUT_SECONDS = 120
_PIECE = 1 << 20
_OVERLAP = 1 << 14

_logger = logging.getLogger(__name__)


class Scanner:
    """The handle on the scanner's process. Any thread may use it."""

    def __init__(self) -> None:
        self._process: processes.BlockingProcess | None = None
        self._lock = threading.Lock()
        self._is_broken = False

    def scan(self, text: str) -> set[str]:
        """Return the secrets in a text. This blocks, for long only if the process has to start."""
        found: set[str] = set()
        for start in range(0, len(text), _PIECE):
            with self._lock:
                found.update(self._scan_piece(text[start : start + _PIECE + _OVERLAP]))
        return found

    def _scan_piece(self, text: str) -> list[str]:
        if self._is_broken:
            return []
        with contextlib.suppress(OSError, ValueError):
            return self._ask(text)
        self._stop()  # it may have ended for being idle
        try:
            return self._ask(text)
        except (OSError, ValueError) as error:
            self._stop()
            self._is_broken = True
            _logger.error("The secret scanner failed. Only known and familiar keys are masked: %r", error)
            return []

    def _ask(self, text: str) -> list[str]:
        self._process = self._process or _start()
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        requests.write(json.dumps(text).encode() + b"\n")
        requests.flush()
        waiting = select.poll()
        waiting.register(answers, select.POLLIN)
        if not waiting.poll(_TIMEOUT_SECONDS * 1000):
            raise TimeoutError
        found: list[str] = json.loads(answers.readline())
        return found

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with contextlib.suppress(OSError), process:  # this closes its pipes
                pass


shared = Scanner()


def _start() -> processes.BlockingProcess:
    env = {name: os.environ[name] for name in ("HOME", "XDG_CACHE_HOME") if name in os.environ}
    process = processes.start_blocking(
        python_command(__name__),
        stdin=processes.PIPE,
        stdout=processes.PIPE,
        cwd="/",
        env=env,
    )
    threading.Thread(target=process.wait, name="whorl-scanner", daemon=True).start()  # leaves no zombie
    return process


def main() -> None:
    """Answer each line of JSON text with the secrets in it. Only `Scanner` is used, which stays offline."""
    import kingfisher_sdk

    # Compiling the rules takes seconds. Like bytecode, the result belongs to the installation.
    here = Path(__file__).parent
    cache = here / "__pycache__" / "rules" if os.access(here, os.W_OK) else None
    scanner = kingfisher_sdk.Scanner(kingfisher_sdk.Rules(cache_dir=cache), base64=False)
    while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0]:
        line = sys.stdin.buffer.readline()
        if not line:
            return
        findings = scanner.scan(json.loads(line).encode(errors="replace"))
        print(json.dumps([finding.secret for finding in findings if finding.visible]), flush=True)
