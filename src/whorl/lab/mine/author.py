"""Having a model say what a commit is for, in place of the commit's message."""

import difflib
from dataclasses import dataclass

from whorl.core.errors import WhorlError
from whorl.core.messages import Message, Text, UserMessage, text_of
from whorl.core.text import clip, encodable
from whorl.lab.mine.leaks import Leaks
from whorl.lab.mine.patches import Edit, Patch
from whorl.models.model import Model
from whorl.models.request import Request

_INSTRUCTIONS = """\
You are shown a commit: its message, its change to the code, and its tests. Write the request that a user \
of the project might have made before it. A programmer who sees only that request and the old code must be \
able to pass the tests.

Say what goes wrong or is missing now, and how it should behave, with each case that the tests check. Name \
the public functions, parameters and messages that the tests use. Do not say how to write the change. Quote \
none of its code, and do not mention the commit or the tests. Reply with the request alone, in at most 250 \
words."""
_AGAIN = "That quotes the commit's code. Write it again, and describe only the behaviour."
_TRIES = 2
_MOST_CHARACTERS = 60_000


@dataclass
class Author:
    name: str
    model: Model
    tokens: int = 0
    cost: float | None = 0.0
    """In USD. None if the price is unknown."""

    async def request_for(self, message: str, patch: Patch, leaks: Leaks) -> str | None:
        """Return the model's text, or None if it keeps quoting code. Raises `WhorlError` if a call fails."""
        room = min(_MOST_CHARACTERS, self.model.spec.context_window) // 2
        code, tests = clip(_diff(patch.code_edits), room), clip(_diff(patch.test_edits), room)
        prompt = f"The message:\n{message}\n\nThe change:\n{code}\n\nThe tests:\n{tests}"
        messages: list[Message] = [UserMessage((Text(encodable(prompt)),))]
        for _ in range(_TRIES):
            request = Request(tuple(messages), _INSTRUCTIONS, purpose="instruction")
            response = await self.model.complete(request, lambda _: None)
            self.tokens += response.usage.total
            self.cost = None if self.cost is None or response.cost is None else self.cost + response.cost
            if response.fault and response.fault.kind == "cut":
                return None
            if response.fault:
                raise WhorlError(f"{self.name} cannot write an instruction. {response.fault.message}")
            text = text_of(response.message.content).strip()
            if not leaks.found_in(text):
                return text or None
            messages += [response.message, UserMessage((Text(_AGAIN),))]
        return None


def _diff(edits: list[Edit]) -> str:
    diffs = (
        difflib.unified_diff(edit.old.splitlines(), edit.new.splitlines(), edit.name, edit.name, lineterm="")
        for edit in edits
    )
    return "\n".join(line for diff in diffs for line in diff)
