"""Where a session's directory is now."""

from whorl.core.log.entries import Entry, Header, Moved, Opened
from whorl.core.log.fold import Fold


class Location(Fold):
    """The moves of a session's directory, and how to recognise it after another."""

    whole_file = True

    moves: list[Moved] = []
    identity: str = ""
    """The directory's `moved_folders.identity` when the session was last opened."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Moved():
                self.moves.append(entry)
            case Opened():
                self.identity = entry.directory or self.identity

    def directory(self, header: Header) -> str:
        return self.moves[-1].new if self.moves else header.cwd
