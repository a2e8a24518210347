"""The loop: ask the features, else call the model, else run the pending cell, else sleep.

It knows no feature. Each step reads the log, and ends by appending to it.
"""

from collections.abc import Awaitable, Callable

from whorl.agent.calls import Calls
from whorl.agent.cells import Cells
from whorl.agent.roles import Proposal, TurnRole
from whorl.agent.state import AgentState
from whorl.agent.turn import Turn
from whorl.core.errors import WhorlError
from whorl.core.log.entries import CellResult, Halt, Reply
from whorl.core.tasks import unless

_MOST_PROPOSALS_IN_A_ROW = 100


async def work(agent: AgentState, calls: Calls, cells: Cells) -> None:
    """Until there is nothing to do."""
    proposals = 0
    while True:
        turn = agent.log.fold(Turn)
        if (turn.calls or turn.wants_reply) and not turn.halt and agent.log.lacks_only(Reply, CellResult):
            agent.log.sync_soon()  # a cell or a call waits until its start is durable: one write serves both
        else:
            await agent.log.sync()
        proposal = await _step(agent, calls, cells)
        if proposal is None:
            return
        proposals = proposals + 1 if proposal else 0
        if proposals > _MOST_PROPOSALS_IN_A_ROW:
            raise WhorlError(f"A feature keeps proposing {type(proposal[0]).__name__} to no effect.")
        if proposal:
            agent.log.append(*proposal)


async def _step(agent: AgentState, calls: Calls, cells: Cells) -> Proposal | None:
    """Entries to commit before looking again, or None to sleep."""
    turn = agent.log.fold(Turn)
    proposal: Proposal = ()
    if turn.halt:
        return await _ask(agent, lambda feature: feature.while_halted()) or None
    if turn.calls:
        call = calls.as_written(turn.calls[0])
        if turn.started or not (proposal := await _ask(agent, lambda feature: feature.before_cell(call))):
            await cells.run(call)
    elif failure := turn.failure:
        proposal = await _ask(agent, lambda feature: feature.after_failure(failure))
        fault = failure.fault
        proposal = proposal or [Halt("failed", f"{failure.model}: {fault.message}", fault.halt_cause)]
    elif turn.wants_reply:
        if not (proposal := await _ask(agent, lambda feature: feature.before_request())):
            await calls.take_turn()
    else:
        rested = await unless(agent.input_arrived.next(), _ask(agent, lambda feature: feature.at_rest()))
        return () if rested is None else rested or None
    return proposal


async def _ask(agent: AgentState, question: Callable[[TurnRole], Awaitable[Proposal]]) -> Proposal:
    for feature in agent.with_role(TurnRole):
        if proposal := await question(feature):
            return proposal
    return ()
