"""Short tracebacks: the model's own frames and the place that raised, without Whorl's and IPython's."""

import os
import threading
import traceback

import IPython

import whorl
from whorl.core.text import clip

_HIDDEN_FILES = (
    os.path.dirname(IPython.__file__) + os.sep,
    os.path.dirname(whorl.__file__) + os.sep,
    os.path.join(os.path.dirname(os.__file__), "asyncio", ""),
    os.path.join(os.path.dirname(os.__file__), "concurrent", ""),
    threading.__file__,
    "<frozen importlib",
)
_FIRST, _LAST = 3, 4
"""How many frames to show from each end of a long traceback."""
_CAUSES = 3


def describe(error: BaseException, depth: int = _CAUSES) -> str:
    """Return an error's traceback for the model, with up to `depth` of its causes."""
    lines = []
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if cause and depth:
        lines += [describe(cause, depth - 1), "That led to:"]
    frames = traceback.extract_tb(error.__traceback__)
    shown = [_frame(frame) for frame in frames if not frame.filename.startswith(_HIDDEN_FILES)]
    if len(shown) > _FIRST + _LAST + 1:
        shown[_FIRST:-_LAST] = [f"  ... {len(shown) - _FIRST - _LAST} more frames ..."]
    if shown:
        lines += ["Traceback (most recent call last):", *shown]
    if type(error).__module__.startswith(("whorl.", "IPython.")):
        lines.append(f"{type(error).__name__}: {error}")
    else:
        limit = None if isinstance(error, NameError) else 0  # its suggestion needs the frames
        summary = traceback.TracebackException.from_exception(error, limit=limit, compact=True)
        lines.append("".join(summary.format_exception_only()).rstrip())
    if isinstance(error, BaseExceptionGroup) and depth:
        lines += [describe(member, depth - 1) for member in error.exceptions[:_CAUSES]]
    return "\n".join(lines)


def _frame(frame: traceback.FrameSummary) -> str:
    where = "" if frame.name == "<module>" else f", in {frame.name}"
    source = f"\n    {clip(frame.line, 200)}" if frame.line else ""
    return f"  {frame.filename}, line {frame.lineno}{where}{source}"
