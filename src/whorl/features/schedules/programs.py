"""Ticks that run one of Whorl's own commands for the user, with their keys and no sandbox."""

import asyncio
import contextlib

from whorl.agent.agent import Agent
from whorl.core import processes
from whorl.core.interpreter import python_command
from whorl.core.log.entries import Notice
from whorl.core.log.schedules import TICK, Schedule
from whorl.core.text import as_shown, clip_middle, decode_output, encodable

_LONGEST = 8000
_TIME_TO_END = 20


async def run(agent: Agent, schedule: Schedule) -> None:
    """Run a schedule's command, and log how it ended. Its output is kept in files until the next tick."""
    agent.log.folder.mkdir(mode=0o700, exist_ok=True)
    out_path = agent.log.folder / f"schedule-{schedule.id}.out"
    error_path = out_path.with_suffix(".err")
    ending = "was stopped. The same command goes on from there."
    try:
        with out_path.open("wb") as out, error_path.open("wb") as errors:
            process = await processes.start(
                python_command("whorl.cli.main", *schedule.program),
                stdout=out,
                stderr=errors,
                cwd=agent.cwd,
                preexec_fn=agent.take_callers_limits,
                env={**agent.env, "WHORL_HOME": agent.home.location},
                leads="nothing",
            )
        try:
            code = await process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
                await processes.end(process, _TIME_TO_END)
        shown = error_path if code else out_path
        said = as_shown(decode_output(await asyncio.to_thread(shown.read_bytes))).strip()
        ending = (
            f"exited with code {code}.\n{said[-2000:]}" if code else f"ended.\n{clip_middle(said, _LONGEST)}"
        )
    except OSError as error:
        ending = f"could not be run: {error}."
    finally:
        agent.append(Notice(TICK, encodable(f"`{schedule.instruction}` {ending}")))
