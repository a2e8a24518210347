"""The kernel's `notify`, by which an agent tells its user of something in its own words."""

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.client import items
from whorl.core.errors import UsageError
from whorl.core.log.entries import Entry, LastingEffect, Notice
from whorl.core.log.fold import Fold
from whorl.core.log.recap import quoted
from whorl.core.log.schedules import TICK
from whorl.core.text import clip_middle, encodable

_MOST_AN_HOUR = 5
_LONGEST = 500


class UserNotified(Entry, frozen=True, tag="user_notified"):
    """An agent of the tree called `notify`. It is in the root's log."""

    text: str

    forks = False

    def lasting_effect(self) -> LastingEffect:
        return LastingEffect("Notifications", f'"{self.text}"')


class RecentNotes(Fold):
    """The latest calls of `notify`, as many as an hour allows."""

    whole_file = True

    notes: list[UserNotified] = []

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, UserNotified):
            self.notes = [*self.notes, entry][-_MOST_AN_HOUR:]


class LatestProgram(Fold):
    """How the latest command that a schedule ran has ended."""

    whole_file = True

    ending: Notice | None = None

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Notice) and entry.source == TICK:
            self.ending = entry


class Notes(Feature):
    """Records what agents have to tell the user. The daemon sends it."""

    guide = "`notify(text)` sends news to a user who asked for it."
    folds = (RecentNotes, LatestProgram)

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        if isinstance(entry, UserNotified):
            return items.Event("note", "The agent says:", "\n".join(quoted(entry.text)), rows=12)
        return None

    @command("notify", kernel=True)
    async def notify(self, text: str) -> str | None:
        """Tell the user something now: in the session, or on their phone or chat if they are away.

        They are told anyway when the work ends or you ask a question. A text is cut to 500 characters.
        After five in an hour, sub-agents' included, more are dropped, and the result says so.

        Example:
            notify("The migration is half done.")
        """
        if not text.strip():
            raise UsageError("The text is empty.")
        if self.agent.is_in_attempt:
            return "Not sent: an attempt cannot notify the user. Say it in your answer."
        root = self.agent.root
        text = encodable(text)
        await root.secrets.learn(text)
        recent = [note for note in root.log.fold(RecentNotes).notes if note.time > root.clock.now() - 3600]
        if len(recent) >= _MOST_AN_HOUR:
            return f"Not sent: the user has had {_MOST_AN_HOUR} notifications within the hour."
        await root.log.commit(UserNotified(clip_middle(root.secrets.mask_known(text), _LONGEST)))
        return None
