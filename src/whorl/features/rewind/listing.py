"""The list of cells that `/rewind` shows."""

import asyncio
import os

from whorl.agent.agent import Agent
from whorl.agent.interfaces import SavedVariables
from whorl.core.log.cells import Cell, cells_of
from whorl.core.log.transcript import excerpt
from whorl.core.text import count, encodable, escaped_controls, listed

_MOST_CELLS = 20
_MOST_FILES = 3
_NO_CELLS = "This branch of the session has run no cell. /tree all lists the other branches."


async def describe(agent: Agent, is_whole: bool) -> str:
    """List the latest cells of the current branch, or all of them, under the user's requests."""
    cells = await asyncio.to_thread(cells_of, agent.log.branch())
    if not cells:
        return _NO_CELLS
    shown = cells if is_whole else cells[-_MOST_CELLS:]
    lines = []
    if len(shown) < len(cells):
        lines.append(f"/rewind all lists {count(len(cells) - len(shown), 'earlier cell')} too.")
    width = len(str(shown[-1].number))
    request = None
    for cell in shown:
        if cell.request != request:
            request = cell.request
            lines.append(f"> {excerpt(request, width=80)}")
        is_kept = await agent.feature(SavedVariables).is_kept(cell.result)
        lines.append(f"  {cell.number:>{width}}  {excerpt(cell.code, width=60)}{_remarks(cell, is_kept)}")
    lines.append("/rewind N returns the conversation, the variables and the files to just after cell N.")
    return escaped_controls(encodable("\n".join(lines)))


def _remarks(cell: Cell, is_kept: bool) -> str:
    remarks: list[str] = [] if cell.status == "ok" else [cell.status]
    if cell.changed:
        names = [os.path.basename(path) for path in cell.changed[:_MOST_FILES]]
        remarks.append(f"changed {listed(names, len(cell.changed))}")
    if not is_kept:
        remarks.append("variables not kept")
    return f"  [{'; '.join(remarks)}]" if remarks else ""
