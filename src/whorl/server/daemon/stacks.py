"""Writing down where the daemon's threads and tasks wait, to tell why a session makes no progress."""

import asyncio
import faulthandler
import logging
import signal
from typing import Any

_logger = logging.getLogger(__name__)


def write_on_signal() -> None:
    """Have SIGUSR1 write the stacks to `daemon.log`. Those of threads come even if the loop is blocked."""
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, _write_tasks)
    faulthandler.register(signal.SIGUSR1, chain=True)


def _write_tasks() -> None:
    _logger.warning("The tasks:\n%s", "\n".join(map(_describe, asyncio.all_tasks())))


def _describe(task: asyncio.Task[Any]) -> str:
    """Return the task's chain of awaits. Its own `print_stack` shows only the outermost."""
    lines = [task.get_name()]
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        lines.append(f"  {frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_qualname}")
        awaited = awaited.cr_await
    return "\n".join(lines)
