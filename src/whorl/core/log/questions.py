"""Questions that wait for the user. Those of every agent in a tree are in the root's log."""

from typing import Literal

from whorl.core.log.entries import Entry
from whorl.core.log.fold import Fold

Answerer = Literal["user", "timeout", "nobody", "withdrawn"]

_ANSWERS_REMEMBERED = 100


class Asked(Entry, frozen=True, tag="asked"):
    """A question for the user. Its id is the question's."""

    text: str
    options: tuple[str, ...] = ()
    kind: str = "question"
    """`question`, `approval` or `plan`. A cell can make only the first."""
    detail: str = ""
    """What to read before answering, such as the plan."""
    labels: tuple[str, ...] = ()
    """Longer words to show for each of the options."""
    synonyms: dict[str, str] = {}
    """More ways to type an option, in lower case."""
    takes_text: bool = True
    """Whether any text answers it. If not, other text withdraws it, and goes to the model as a message."""
    default: str | None = None
    """The answer if nobody is there, or none comes by the `deadline`."""
    deadline: float | None = None
    tells_model: bool = False
    """Whether the asking agent's model is told the question and its answer."""
    instructions: dict[str, str] = {}
    """What the model is told for each option instead."""
    outlasts_run: bool = False
    """With nobody to answer, it stays open for whoever continues the session, and the agent does not wait."""
    subject: dict[str, str] = {}
    """What the asking feature needs to act on the answer. It is not shown."""
    agent: str = ""
    """The id of the agent that waits for the answer. `Questions` fills it in."""
    subagent: str = ""
    """That agent's name, unless it is the root."""

    forks = False

    def option_for(self, typed: str) -> str | None:
        """Return the option that some text names, by its words or its number."""
        typed = typed.strip()
        if typed in self.options:
            return typed
        spellings = {str(number): option for number, option in enumerate(self.options, 1)}
        spellings |= self.synonyms
        spellings |= {
            label.casefold(): option for label, option in zip(self.labels, self.options, strict=False)
        }
        spellings |= {option.casefold(): option for option in self.options}
        return spellings.get(typed.casefold())


class Answered(Entry, frozen=True, tag="answered"):
    """A question is no longer open."""

    question: int
    text: str | None = None
    """The user's answer, or the default. None if there is neither."""
    by: Answerer = "user"
    key: str | None = None
    """The key of the message that gave the answer."""
    label: str | None = None
    """The words that the chosen option was shown with, if it had any."""

    forks = False


class OpenQuestions(Fold):
    """The questions that wait for the user, by id and oldest first."""

    whole_file = True

    waiting: dict[int, Asked] = {}

    def apply(self, entry: Entry) -> None:
        match entry:
            case Asked():
                self.waiting[entry.id] = entry
            case Answered():
                self.waiting.pop(entry.question, None)


class AnsweredQuestions(OpenQuestions):
    """Also the latest questions to be answered, by id and in the order of their answers."""

    answered: dict[int, tuple[Asked, Answered]] = {}

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Answered) and entry.question in self.waiting:
            self.answered[entry.question] = (self.waiting[entry.question], entry)
            if len(self.answered) > _ANSWERS_REMEMBERED + len(self.waiting):
                del self.answered[next(iter(self.answered))]
        super().apply(entry)
