"""Having the daemon run one of the lab's commands at set times."""

import os
import shlex
import sys
from collections.abc import Sequence

from whorl.cli.experiments import show
from whorl.client import blocking
from whorl.client.session_handle import caller
from whorl.core.clock import Clock
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.features.schedules import timing
from whorl.features.schedules.stubs import add_schedule
from whorl.frontends.printing.progress import Progress


def require_time(when: str) -> None:
    """Raise `UsageError` unless `when` says when a schedule is due."""
    timing.parse(when, timing.local_zone(os.environ), Clock.from_environment(os.environ).now())


def changed_since_scheduled(configuration: object) -> UsageError:
    """Return the error for a file that an agent may have rewritten, to steer a run that has no sandbox."""
    return UsageError(f"{configuration} has changed since it was scheduled. Read it, and schedule it again.")


def schedule(
    home: Home, when: str, words: Sequence[str], model: str, as_json: bool, unshown: Sequence[str] = ()
) -> None:
    """Start a session whose schedule runs `whorl` with `words` and `unshown`, and say how to follow it."""
    zone = timing.local_zone(os.environ)
    with blocking.session(home, Progress(sys.stderr).show) as handle:
        is_embedded = model.startswith("local/")  # its path may start from another folder
        blocking.run(handle.open_and_watch(caller() | {"model": "local/default" if is_embedded else model}))
        adding = add_schedule(when, shlex.join(["whorl", *words]), zone, words[0], program=(*words, *unshown))
        made = blocking.run(handle.command(adding))
        made["session"] = handle.id
    text = (
        f"Schedule {made['id']} is first due at {timing.show(made['next'], zone)}. "
        f"`whorl attach {handle.id}` shows how each run ended."
    )
    show(made, text, as_json)
