"""`whorl status`."""

import contextlib
import json
import time
from typing import Any

from whorl.cli.arguments import Parser
from whorl.client import blocking, methods
from whorl.client.connection import Disconnected, ShutDown
from whorl.core.home import Home
from whorl.core.text import duration, escaped_controls


def run(words: list[str], home: Home) -> int:
    parser = Parser(prog="whorl status", description="Show the daemon. This never starts one.")
    parser.add_argument("--json", action="store_true")
    options = parser.parse(words)
    client = blocking.BlockingClient(home)
    status: dict[str, Any] = {"running": False, "pid": None}
    while not status["running"] and client.dial(start=False):
        with contextlib.suppress(Disconnected, ShutDown):
            status = blocking.run(client.call(methods.status()))
    if options.json:
        print(json.dumps(status | {"home": str(home.path)}, indent=2))
    elif not status["running"]:
        print("The daemon is not running. It starts when it is needed.")
    else:
        up = duration(round(time.time() - status["started"]))
        print(f"Daemon {status['pid']}, version {status['version']}, up {up}, on {status['socket']}")
        print("Sessions:", ", ".join(f"{number} {state}" for state, number in status["sessions"].items()))
        if status["stale"]:
            print("It hands over to the installed version as soon as no cell or job is running.")
        for session, problem in status["parked"].items():
            print(escaped_controls(f"{session}: {problem}"))
    return 0
