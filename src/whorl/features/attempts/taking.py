"""Making a chosen attempt's files, variables and conversation the session's, and freeing the others."""

import asyncio
import shutil
from collections.abc import Sequence

from whorl.agent.agent import Agent
from whorl.agent.interfaces import FileUndo
from whorl.agent.roles import AttemptRole
from whorl.agent.turn import Turn
from whorl.core.log.entries import Entry, Halt, Notice
from whorl.core.text import clip_middle, encodable
from whorl.features.attempts import conversation, variables, wording
from whorl.features.attempts.rounds import (
    SOURCE,
    AttemptChosen,
    AttemptsFreed,
    AttemptTaken,
    Copying,
    Round,
    Rounds,
)
from whorl.models.tokens import CHARACTERS_PER_TOKEN
from whorl.safety.copies.feature import Copies

_SHARE_OF_WINDOW = 0.15
_LONGEST_ACCOUNT = 24_000


def room_for_account(root: Agent) -> int:
    """Return how many characters the model may be told of a round's attempts."""
    return min(_LONGEST_ACCOUNT, int(root.calls.window * _SHARE_OF_WINDOW * CHARACTERS_PER_TOKEN))


async def take(root: Agent, round: Round, is_awaited: bool) -> None:
    """Take the chosen attempt. Each step is safe to repeat, and the last write marks the end.

    If it `is_awaited` by a running cell, that cell loads the variables itself.
    """
    chosen = round.chosen
    assert chosen
    attempt = round.attempts[chosen.number - 1]
    folder = conversation.folder(root, attempt)
    await root.log.sync()
    note = await _take_files(root, round, chosen)
    await root.feature(FileUndo).saved()  # so that a rewind to what follows finds these files
    saved = () if is_awaited or chosen.is_late else await variables.saved_in(root, folder)
    for feature in root.with_role(AttemptRole):
        await feature.attempt_taken(folder)
    entries = await asyncio.to_thread(conversation.own_entries, root, round.began, attempt)

    news = wording.news_of_taking(chosen, len(round.attempts), round.copies[chosen.number - 1], note)
    if round.began.task or chosen.is_late:  # the session's own conversation has gone on
        steps = clip_middle(conversation.transcript(entries), room_for_account(root))
        account = Notice(SOURCE, f"{news}\nWhat it did:\n{steps}")
        root.log.append(*saved, account, AttemptTaken(note, is_awaited))
    else:
        halt = root.log.fold(Turn).halt  # the copied inputs would end it
        if attempt.state == "stopped":  # or the agent would go on from where the attempt was
            halt = halt or Halt("interrupted", f"Attempt {attempt.number} had not finished.", "interrupted")
        ending = [*saved, Notice(SOURCE, news), *filter(None, [halt]), AttemptTaken(note)]
        root.log.append(Copying(), *_yet_to_copy(root, round, entries), *ending)
    await root.log.sync()
    await root.feature(FileUndo).saved()  # so that the changes are shown now


async def _take_files(root: Agent, round: Round, chosen: AttemptChosen) -> str:
    """Make the chosen attempt's changes in the project, and return what could not be made as it was."""
    copies = root.feature(Copies)
    results = [await copies.take_back(round.copies[chosen.replaces - 1])] if chosen.replaces else []
    results.append(await copies.take(round.copies[chosen.number - 1]))
    return encodable(" ".join(filter(None, (result.note for result in results))))


def _yet_to_copy(root: Agent, round: Round, entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries that the session lacks, numbered to follow a `Copying` entry at its head."""
    copied = round.copied[: len(entries)]
    first = root.log.head + 2
    new_ids = [*copied, *range(first, first + len(entries) - len(copied))]
    return conversation.as_the_sessions(entries, new_ids)[len(copied) :]


async def free_disk(root: Agent) -> None:
    """Keep the variables and the changes to files of the latest rounds, and free all else of every round."""
    rounds = root.log.fold(Rounds)
    newest_freed = rounds.latest - root.settings.attempts_rounds_kept
    for round in list(rounds.by_number.values()):
        if round.copies and round.number <= newest_freed:
            copies = round.copies
            for attempt, copy in zip(round.attempts, copies, strict=True):
                root.feature(Copies).remove(copy)
                folder = conversation.folder(root, attempt)
                variables.free(folder)
                await asyncio.to_thread(shutil.rmtree, folder / "kernel", ignore_errors=True)
            root.log.append(AttemptsFreed(round.number))
        elif all(attempt.has_ended for attempt in round.attempts):
            await root.feature(Copies).shrink(round.copies)
