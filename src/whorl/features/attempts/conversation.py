"""Giving an attempt the session's conversation, and giving the session an attempt's. All of this blocks."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.turn import Turn
from whorl.core import files
from whorl.core.log import forking, lines
from whorl.core.log.entries import (
    CellResult,
    Compacted,
    Entry,
    Forked,
    Header,
    Hidden,
    Input,
    Lineage,
    Masked,
    ModelChosen,
    Notice,
    Preamble,
    Reply,
    Trial,
)
from whorl.core.log.location import WorksInCopy
from whorl.core.log.store import folder_of
from whorl.core.log.transcript import passage
from whorl.core.messages import Text, Usage
from whorl.core.text import clip_middle
from whorl.features.attempts import wording
from whorl.features.attempts.rounds import SOURCE, Attempt, AttemptsBegan

_KEPT = (Input, Notice, Reply, CellResult, Compacted, Hidden, Masked, Preamble, Trial)
"""The entries that make up the model's context. A feature marks its own with `is_taken_from_attempts`."""
_LONGEST_PASSAGE = 1000


def log_path(root: Agent, attempt: Attempt) -> Path:
    return root.log.folder / "agents" / f"{attempt.child}.jsonl"


def folder(root: Agent, attempt: Attempt) -> Path:
    return folder_of(log_path(root, attempt))


def write_log(
    root: Agent, began: AttemptsBegan, attempt: Attempt, place: WorksInCopy, variables: Entry
) -> None:
    """Write an attempt's log: the session's branch as the round began, and then the attempt's brief."""
    turn = Turn()
    for entry in root.log.branch(began.id) if began.task else ():
        turn.apply(entry)
    results = [
        CellResult(call.id, (Text(wording.unfinished_cell(is_running=position == 0)),))
        for position, call in enumerate(turn.calls)
    ]
    session = root.log.header.id
    ending = [
        *results,
        Forked(session),
        place,
        variables,
        ModelChosen(attempt.model, attempt.thinking),
        Input((Text(wording.brief(began, attempt, place.copy)),), SOURCE),
    ]
    lineage = Lineage(session, f"attempt {attempt.number}", 1, is_attempt=True)
    header = Header(id=attempt.child, cwd=str(root.cwd), time=round(root.clock.now(), 3), lineage=lineage)
    path = log_path(root, attempt)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder_of(path).mkdir(mode=0o700, exist_ok=True)
    files.share(root.log.folder / "attached", folder_of(path) / "attached")
    forking.copy_branch(root.log.path, path, header, began.id, ending)


def own_entries(root: Agent, began: AttemptsBegan, attempt: Attempt) -> list[Entry]:
    """Return what an attempt has added to the conversation."""
    with log_path(root, attempt).open("rb") as file:
        entries = lines.entries(file.fileno(), file.seek(0, 2))
        added = (entry for entry in entries if entry.id > began.id)
        return [entry for entry in added if isinstance(entry, _KEPT) or entry.is_taken_from_attempts]


def as_the_sessions(entries: Sequence[Entry], new_ids: Sequence[int]) -> list[Entry]:
    """Return an attempt's entries as the session is to log them, under these ids."""
    by_old_id = dict(zip((entry.id for entry in entries), new_ids, strict=True))
    return [_copied(entry, lambda old: by_old_id.get(old, old)) for entry in entries]


def transcript(entries: Sequence[Entry], longest: int = _LONGEST_PASSAGE) -> str:
    """Return an attempt's steps as text, each cut to `longest` characters."""
    passages = filter(None, map(passage, entries))
    return "\n".join(f"[{said.role}] {clip_middle(said.text.strip(), longest)}" for said in passages)


def _copied(entry: Entry, new_id: Callable[[int], int]) -> Entry:
    """Renumber what an entry refers to, and leave out what it spent, which the attempt's bill has."""

    def new_ids(old: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(new_id, old))

    match entry:
        case Reply():
            return Reply(entry.message, model=entry.model, usage=Usage(estimated=True), is_copy=True)
        case CellResult():
            return replace(entry, seconds=0.0, waited=0.0)
        case Compacted():
            return replace(entry, through=new_id(entry.through), requests=new_ids(entry.requests))
        case Hidden():
            return replace(entry, entries=new_ids(entry.entries))
        case Masked():
            return replace(entry, messages={new_id(old): message for old, message in entry.messages.items()})
        case Trial(omission=omission):
            omission = replace(omission, messages=new_ids(omission.messages), images=new_ids(omission.images))
            return replace(entry, omission=omission)
    return entry
