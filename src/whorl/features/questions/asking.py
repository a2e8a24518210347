"""The host's side of `ask()`."""

import math

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import Questions
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.questions import Asked
from whorl.features.questions import stubs

_LONGEST_QUESTION = 4000
_LONGEST_OPTION = 200
_MOST_OPTIONS = 20
_WHY_UNANSWERED = {
    "nobody": "Nobody is there to answer.",
    "timeout": "The user did not answer in time.",
    "withdrawn": "The user did not answer.",
}


class Asking(Feature):
    guide = "`await ask(question, options=None, default=None)` asks the user what only they can decide."
    kernel_code = {"whorl.features.questions.in_kernel": ("ask",)}

    @command(stubs.ask, hidden=True)
    async def ask(
        self, question: str, options: list[str], default: str | None, timeout: float | None
    ) -> str | None:
        """Return the user's answer, or None if the default is to be taken."""
        _check(question, options, timeout)
        await self.agent.secrets.learn("\n".join((question, *options, default or "")))
        asked = Asked(question, tuple(options), default=default, tells_model=True)
        answered = await self.agent.feature(Questions).ask(asked, timeout)
        if answered.by == "user":
            return answered.text
        if answered.text is None:
            raise WhorlError(f"{_WHY_UNANSWERED[answered.by]} Decide yourself, and say what you assumed.")
        return None


def _check(question: str, options: list[str], timeout: float | None) -> None:
    if not 0 < len(question) <= _LONGEST_QUESTION:
        raise UsageError(f"A question must have 1 to {_LONGEST_QUESTION:,} characters.")
    if len(options) > _MOST_OPTIONS or len(set(options)) < len(options):
        raise UsageError(f"Give at most {_MOST_OPTIONS} options, all different.")
    if not all(0 < len(option) <= _LONGEST_OPTION and "\n" not in option for option in options):
        raise UsageError(f"An option must be one line of 1 to {_LONGEST_OPTION} characters.")
    if timeout is not None and not 0 <= timeout < math.inf:
        raise UsageError("timeout must be a number of seconds, or None to wait for as long as it takes.")
