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
    """Take steps until there is nothing to do."""
    in_a_row = 0
    while True:
        turn = agent.log.fold(Turn)
        is_mid_turn = (turn.calls or turn.wants_reply) and not turn.halt
        if is_mid_turn and agent.log.lacks_only(Reply, CellResult):
            agent.log.sync_soon()  # a cell or a call waits until its start is durable: one write serves both
        else:
            await agent.log.sync()
        proposal = await _step(agent, calls, cells)
        if proposal is None:
            return
        in_a_row = in_a_row + 1 if proposal else 0
        if in_a_row > _MOST_PROPOSALS_IN_A_ROW:
            raise WhorlError(f"A feature keeps proposing {type(proposal[0]).__name__} to no effect.")
        if proposal:
            agent.log.append(*proposal)


async def _step(agent: AgentState, calls: Calls, cells: Cells) -> Proposal | None:
    """Take one step. Return any entries to append before the next, or None to sleep."""
    turn = agent.log.fold(Turn)
    if turn.halt:
        return await _ask(agent, lambda feature: feature.while_halted()) or None
    if turn.calls:
        call = calls.as_written(turn.calls[0])
        proposal = () if turn.started else await _ask(agent, lambda feature: feature.before_cell(call))
        if not proposal:
            await cells.run(call)
        return proposal
    if failure := turn.failure:
        halt = Halt("failed", f"{failure.model}: {failure.fault.message}", failure.fault.halt_cause)
        return await _ask(agent, lambda feature: feature.after_failure(failure)) or [halt]
    if turn.wants_reply:
        proposal = await _ask(agent, lambda feature: feature.before_request())
        if not proposal:
            await calls.take_turn()
        return proposal
    at_rest = await unless(agent.input_arrived.next(), _ask(agent, lambda feature: feature.at_rest()))
    if at_rest is None:  # input came first
        return ()
    return at_rest or None


async def _ask(agent: AgentState, question: Callable[[TurnRole], Awaitable[Proposal]]) -> Proposal:
    """Ask the features in order, and return the first proposal that is not empty."""
    for feature in agent.with_role(TurnRole):
        if proposal := await question(feature):
            return proposal
    return ()
