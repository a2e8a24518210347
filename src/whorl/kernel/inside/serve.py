"""A kernel's main loop: enter the session, confine itself, then serve the host's requests in order."""

import contextlib
import gc
import importlib
import io
import pkgutil
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from whorl.core import process_limits
from whorl.core.errors import WhorlError
from whorl.core.text import encodable
from whorl.kernel import frames
from whorl.kernel.inside import environment, memory
from whorl.kernel.inside.cells import display, hooks
from whorl.kernel.inside.cells.ipython import Shell
from whorl.kernel.inside.cells.runner import Runner
from whorl.kernel.inside.functions import preloaded
from whorl.kernel.inside.link import link
from whorl.kernel.inside.state import state
from whorl.kernel.inside.streams import Streams
from whorl.kernel.inside.values import module_state, moved_paths
from whorl.kernel.inside.values.surroundings import baseline

_TIME_FOR_A_SNAPSHOT = 1.0
_OOM_SCORE = 500
"""Above the daemon's, so that Linux kills a kernel first."""


def prepare(preloads: Iterable[str] = ()) -> Shell:
    """Do all that does not depend on the session. The zygote does this once, for all its kernels."""
    for module in preloads:
        importlib.import_module(module)
    sysconfig.get_config_vars()  # or each kernel would load them, to find its overlay's packages
    shell = Shell.build()
    sys.meta_path.insert(0, display.InlineFigures())
    # One cell makes IPython load what it loads lazily.
    with contextlib.redirect_stdout(io.StringIO()):
        shell.run_cell("1", store_history=False)
        assert shell.display_formatter
        shell.display_formatter.format([1, {"": 1.0}])
    module_state.pass_over_loaded()
    return shell


def run(shell: Shell, channel: int, side: int, pipe: int, is_inherited: bool = False) -> None:
    """Start the kernel on these connections, and serve the host until it hangs up."""
    gc.enable()
    output = Streams(pipe)
    start = link.connect(channel, side)
    try:
        # Imported before the project is on the import path, where it could supply code of its own.
        preloaded.install(start.code, start.commands)
        while hooks.on_start:
            hooks.on_start.pop()(shell)
        confine = pkgutil.resolve_name(start.confinement.hook) if start.confinement else None
        if is_inherited:  # it has its parent's environment and confinement
            baseline.start_in(start.cwd)
        else:
            process_limits.apply(start.process_limits)
            memory.raise_oom_score(_OOM_SCORE)
            environment.enter(start, confine, side)
            baseline.mark()
    except Exception as error:
        link.send(frames.Answer(0, error=_explain(error)))
        return
    moved_paths.history[:] = start.moves
    state.job_folder = Path(start.job_folder)
    state.first_directory = start.cwd
    shell.user_ns["_dh"][:] = [Path(start.cwd)]
    runner = Runner(shell, output)
    requests: deque[frames.Execute | frames.Invoke] = deque()
    arrived = threading.Event()

    def accept(request: frames.Execute | frames.Invoke) -> None:
        if isinstance(request, frames.Invoke) and request.at_once:
            threading.Thread(target=_serve, args=[runner, request], daemon=True).start()
            return
        requests.append(request)
        arrived.set()
        runner.wake()

    link.listen(accept)
    link.send(frames.Answer(0))
    while link.connected:
        runner.idle(until=lambda: bool(requests))
        arrived.clear()
        request = requests.popleft()
        _serve(runner, request)
        if isinstance(request, frames.Execute) and link.connected and not requests:
            # The request for a snapshot comes next. A task that hogs the loop must not get in before it.
            arrived.wait(_TIME_FOR_A_SNAPSHOT)


def _serve(runner: Runner, request: frames.Execute | frames.Invoke) -> None:
    value: Any
    try:
        if isinstance(request, frames.Execute):
            memory.begin_cell()
            value = runner.run_cell(request.cell, request.code)
        elif request.at_once:
            descriptors = link.descriptors(request.descriptors)
            value = pkgutil.resolve_name(request.target)(*descriptors, **request.arguments)
        else:
            descriptors = link.descriptors(request.descriptors)
            function = pkgutil.resolve_name(request.target)
            value = runner.interruptibly(lambda: function(*descriptors, **request.arguments))
        if link.connected:  # a cell that forks comes back here twice
            link.send(frames.Answer(request.id, value))
    except BaseException as error:
        link.send(frames.Answer(request.id, error=_explain(error)))


def _explain(error: BaseException) -> str:
    return encodable(str(error) if isinstance(error, WhorlError) else f"{type(error).__name__}: {error}")


def main() -> None:
    """Run a kernel as a fresh process, for systems where forking is unsafe."""
    channel, side, pipe = map(int, sys.argv[1:])
    run(prepare(), channel, side, pipe)
