"""`history`: the conversation so far, as a sequence that cells can read, search and trim."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import SupportsIndex, overload

from whorl.core.messages import Image
from whorl.features.conversation import stubs
from whorl.kernel import frames
from whorl.kernel.inside.functions.calling import Ready, checked, ready, wrong
from whorl.kernel.inside.functions.commands import ask_host
from whorl.kernel.inside.link import link

_PAGE = 200
_SHOWN = 160


@dataclass(frozen=True, repr=False)
class Record(Ready):
    """One entry of `history`. `str()` gives all its text."""

    id: int | None
    """Its index in `history`. None if it is from another session or branch."""
    role: str
    """user, assistant, tool (a cell's output), notice or summary."""
    text: str
    code: str
    """Of an assistant's cells. `text` ends with it."""
    time: float
    session: str
    cwd: str
    entry: int
    """Its id in the session's log."""
    excerpt: str = ""

    def show(self) -> None:
        """Print its text, and attach its images to this cell's output.

        Example:
            history[0].show()
        """
        print(self.text)
        if self.id is not None:
            for image in ask_host(stubs.images_in_history(self.id)):
                link.send(frames.Picture(Image(**image)))

    def __str__(self) -> str:
        return self.text

    def __contains__(self, text: str) -> bool:
        return text in self.text

    def __repr__(self) -> str:
        place = f"session {self.session} in {self.cwd}" if self.id is None else f"history[{self.id}]"
        shown = self.excerpt or self.text[:_SHOWN]
        size = f", {len(self.text):,} characters in .text" if shown != self.text else ""
        return f"<{place} {self.role}{size}: {shown!r}>"


class History(Sequence[Record]):
    """Everything that has ever been in your context on this branch, oldest first, also before compactions.

    history[i], history[a:b], len(history) and iteration give records with .id (the index), .role (user,
    assistant, tool, notice or summary), .text, .code and .time. A record's .show() also shows its images.

    Example:
        print(history[0].text)
    """

    def __len__(self) -> int:
        return ask_host(stubs.history_length())

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        everything = range(len(self))
        if isinstance(index, slice):
            return ready(list(_read(everything[index])))
        if not -len(everything) <= operator.index(index) < len(everything):
            raise IndexError(f"There is no history[{index}]: it has {len(everything):,} entries.")
        return next(_read([everything[index]]))

    def __iter__(self) -> Iterator[Record]:
        return _read(range(len(self)))

    def __reversed__(self) -> Iterator[Record]:
        return _read(range(len(self))[::-1])

    def __contains__(self, wanted: object) -> bool:
        if isinstance(wanted, str):
            return any(wanted.lower() in found.text.lower() for found in self.search(wanted, limit=1))
        return super().__contains__(wanted)

    def __repr__(self) -> str:
        return f"<history of {len(self):,} entries; help(history) explains it>"

    @checked
    def search(self, text: str, all_sessions: bool = False, limit: int = 20) -> list[Record]:
        """Records that hold `text`, in any case, or failing that all its words; the oldest `limit` of them.

        With `all_sessions`, those of any session that hold all its words: best first, this project first.

        Example:
            print(history.search("Traceback", limit=3))
        """
        found = ask_host(stubs.find_in_history(text, all_sessions, limit))
        return ready([Record(**fields) for fields in found])

    @checked
    def pin(self, text: str | Record | int) -> int:
        """Keep `text` in your context, word for word, through every compaction. Returns the pin's number.

        A record, or its index, stands for its text.

        Example:
            history.pin("The port must stay 8080.")
        """
        text = self[text] if isinstance(text, int) else text
        return ready(ask_host(stubs.pin(f"{text}")))

    @checked
    def unpin(self, number: int) -> None:
        """Let a pin go at the next compaction.

        Example:
            number = history.pin("The port must stay 8080.")
            history.unpin(number)
        """
        return ready(ask_host(stubs.unpin(operator.index(number))))

    @checked
    def hide(self, ids: int | Record | Iterable[int | Record]) -> int:
        """Shrink these entries, given as indexes or records, to pointers in your context. Returns how many.

        They stay in `history`. Each call costs the provider's cache, so hide much at once.

        Example:
            history.hide(record for record in history if record.role == "tool" and len(record.text) > 5000)
        """
        positions = []
        for entry in ids if isinstance(ids, Iterable) else [ids]:
            position = entry.id if isinstance(entry, Record) else entry
            if not isinstance(position, SupportsIndex):
                raise wrong(self.hide, f"{entry!r} is not an index or a record of this history")
            positions.append(operator.index(position))
        return ready(ask_host(stubs.hide(positions)))


def _read(positions: Sequence[int]) -> Iterator[Record]:
    while positions:
        page = ask_host(stubs.read_history(list(positions[:_PAGE])))
        yield from (Record(**fields) for fields in page)
        positions = positions[len(page) :]


history = History()
