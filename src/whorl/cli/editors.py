"""`whorl --mode acp`."""

import argparse
import asyncio
import os

from whorl.cli import arguments
from whorl.client import launch
from whorl.client.session_handle import caller
from whorl.core.errors import UsageError
from whorl.core.home import Home

_NOT_FOR_EDITORS = ("words", "literal", "print", "detach", "latest", "resume", "fork", "context", "goal")


def run(options: argparse.Namespace, home: Home) -> int:
    if any(getattr(options, name) not in (None, False, []) for name in _NOT_FOR_EDITORS):
        raise UsageError(
            "--mode acp takes no message, -p, --detach, --context, --goal or session to continue."
        )
    opening = caller() | arguments.opening(options) | {"one_shot": True}
    if options.session_dir:  # each session has a directory of its own
        opening["session_dir"] = os.path.realpath(os.path.expanduser(options.session_dir))
    launch.start(home)
    from whorl.frontends.acp.serving import serve

    asyncio.run(serve(home, opening))
    return 0
