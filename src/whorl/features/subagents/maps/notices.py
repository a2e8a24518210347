"""What the model and the user are told of a map that has lost its cell, or was stopped."""

from whorl.agent.roles import Proposal
from whorl.core.log.entries import Entry, Halt, Notice
from whorl.core.text import count
from whorl.features.subagents.child_records import ChildRecords
from whorl.features.subagents.maps.state import Map, MapChanged, Maps, cut_short

_MOST_CARRIED = 5


def notices(maps: Maps) -> Proposal:
    """A notice of each orphaned map that the model has not been told of."""
    entries: list[Entry] = []
    for number in maps.owed:
        if maps.maps[number].is_orphaned and not maps.maps[number].is_told:
            entries += [Notice("kernel", _standing(number, maps)), MapChanged(number, "told")]
    return entries


def reminders(maps: Maps) -> list[str]:
    """What a compacted context must still say."""
    orphaned = [number for number in maps.owed if maps.maps[number].is_orphaned]
    return [_standing(number, maps) for number in orphaned[-_MOST_CARRIED:]]


def failures(maps: Maps) -> Proposal:
    """A halt, if an orphaned map has ended with tasks that never ran and no cell has taken its list."""
    for number in maps.owed:
        state = maps.maps[number]
        if state.is_orphaned and number not in maps.running and (refused := _refused(state)):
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
    left = f", and {cut_short(len(state.tasks), unstarted)}" if unstarted else ""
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


def _standing(number: int, maps: Maps) -> str:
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
    return f"{cut_short(len(state.tasks), reasons)}. {reasons[min(reasons)]}"
