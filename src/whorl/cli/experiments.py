"""What the lab's commands share."""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from whorl.core.home import Home
from whorl.core.text import escaped_controls
from whorl.lab.rollouts.runner import Lab

T = TypeVar("T")


def in_lab(home: Home, work: Callable[[Lab], Awaitable[T]]) -> T:
    """Run `work` in a lab. It must be work that Ctrl+C or SIGTERM can stop, and the same command resume."""

    async def main() -> T:
        task = asyncio.current_task()
        assert task
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        async with Lab.opened(home, dict(os.environ)) as lab:
            return await work(lab)

    try:
        return asyncio.run(main())
    except (KeyboardInterrupt, asyncio.CancelledError):
        print("The same command goes on from here.", file=sys.stderr)
        raise KeyboardInterrupt from None


def out_folder(given: str | None, config: Path) -> Path:
    """Return the folder for an evaluation's results."""
    return Path(given) if given else Path("evals", config.stem)


def show(data: object, text: str, as_json: bool) -> None:
    print(msgspec.json.format(msgspec.json.encode(data)).decode() if as_json else escaped_controls(text))
