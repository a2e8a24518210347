"""What the model and the user are told of a map that has lost its cell, or was stopped."""

from collections.abc import Collection

from whorl.agent.roles import Proposal
from whorl.core.log.entries import Entry, Halt, Notice
from whorl.core.text import clip, count
from whorl.features.subagents.child_records import ChildRecords
from whorl.features.subagents.maps.state import Map, MapChanged, Maps

_MOST_CARRIED = 5


def untold(maps: Maps) -> Proposal:
    """Return a notice of each orphaned map that the model has not been told of."""
    entries: list[Entry] = []
    for number in maps.orphaned:
        if not maps.maps[number].is_told:
            entries += [Notice("kernel", _status(number, maps)), MapChanged(number, "told")]
    return entries


def reminders(maps: Maps) -> list[str]:
    """Return what a compacted context must still say of orphaned maps."""
    return [_status(number, maps) for number in maps.orphaned[-_MOST_CARRIED:]]


def failures(maps: Maps) -> Proposal:
    """Return a halt if an orphaned map has ended with tasks that never ran, and no cell has its list."""
    for number in maps.orphaned:
        refused = None if number in maps.running else _refused(maps.maps[number])
        if refused:
            text = f"An rlm.map is unfinished: {refused}"
            return [MapChanged(number, "given_up"), Halt("failed", text, "unfinished_map")]
    return ()


def ending(number: int, state: Map) -> str:
    refused = _refused(state)
    how = f", but {refused}" if refused else "."
    return f"The rlm.map of {count(len(state.tasks), 'task')} has ended{how} {_advice(number)}"


def stopping(number: int, state: Map, records: ChildRecords) -> str:
    unstarted = {index for index, task in enumerate(state.tasks) if task.child is None}
    finished = sum(task.child in records.answered for task in state.tasks)
    left = f", and {_never_started(len(state.tasks), unstarted)}" if unstarted else ""
    return (
        f"An rlm.map was stopped: {count(finished, 'task')} had finished{left}. "
        f"`await rlm.map_result({number})` gives the answers so far, in order."
    )


def refusal(numbers: list[int]) -> str:
    calls = " and ".join(f"`await rlm.map_result({number})`" for number in numbers)
    return (
        "Nothing was started. Some of these tasks are in an earlier rlm.map, which went on when its cell was "
        f"lost, though its other tasks or its variables may differ. Get its answers with {calls}. "
        "If this is new work, make this call again."
    )


def _status(number: int, maps: Maps) -> str:
    state = maps.maps[number]
    if number not in maps.running:
        return ending(number, state)
    return (
        f"The rlm.map of {count(len(state.tasks), 'task')} has lost the cell that called it, and goes on by "
        f"itself. Do not start its tasks again. {_advice(number)}"
    )


def _advice(number: int) -> str:
    return f"`await rlm.map_result({number})` gives all its answers in order, and runs nothing again."


def _refused(state: Map) -> str | None:
    reasons = {index: task.refusal for index, task in enumerate(state.tasks) if task.refusal}
    if not reasons:
        return None
    return f"{_never_started(len(state.tasks), reasons)}. {reasons[min(reasons)]}"


def _never_started(tasks: int, unstarted: Collection[int]) -> str:
    """Say which tasks never started. Sub-agents start side by side, so those need not be the very last."""
    first = tasks
    while first - 1 in unstarted:
        first -= 1
    parts = []
    if earlier := sorted(index for index in unstarted if index < first):
        parts.append(f"those at the indices {clip(str(earlier), 500)}")
    if first < tasks:
        parts.append(f"the last {tasks - first}")
    return f"{' and '.join(parts)} of its {tasks} tasks were never started"
