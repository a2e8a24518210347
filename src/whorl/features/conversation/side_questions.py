"""`/btw`: a question that stays out of the conversation."""

from msgspec.structs import replace

from whorl.agent.commands import command, refuse_control_word
from whorl.agent.feature import Feature
from whorl.core.errors import WhorlError
from whorl.core.messages import Text, UserMessage, text_of
from whorl.core.text import encodable
from whorl.features.conversation import stubs

_SIDE_QUESTION = "A side question. Answer it in words from what you know, and run nothing: "
_NEEDS_A_CELL = "The model would have to run something. Ask it in a message."


class SideQuestions(Feature):
    @command(stubs.ask_aside, slash="btw", any_agent=True)
    async def btw(self, question: str) -> str:
        """Ask a side question. Only its cost goes into the session."""
        refuse_control_word("btw", question, "It takes a question.")
        request = self.agent.calls.request()
        asked = UserMessage((Text(encodable(_SIDE_QUESTION + question)),))
        request = replace(request, messages=(*request.messages, asked), purpose="query")
        response = await self.agent.calls.aside(request)
        if response.fault:
            raise WhorlError(response.fault.message)
        answer = text_of(response.message.content).strip()
        return f"{answer}\n\n{_NEEDS_A_CELL}".lstrip() if response.message.calls else answer
