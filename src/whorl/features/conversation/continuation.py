"""A reply that the output limit cut short is continued. It is never run, and never final."""

from collections.abc import Sequence

from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.agent.whole_replies import GO_ON, most_pieces
from whorl.core.log.entries import CellResult, Entry, Halt, Input, Notice, Reply
from whorl.core.log.fold import Fold
from whorl.core.messages import Text, ToolCall

_MOST_PAUSES = 50
_SOURCE = "output-limit"
_CARRIED_CHARACTERS = 400
_START_AFRESH = (
    "Your earlier reply was cut off, and nothing will be joined to it. Give your next answer whole."
)
_NOT_RUN = "[Not run: your reply was cut off by the output limit. Send it again, in smaller cells.]"


class CutReplies(Fold):
    """How many replies in a row were cut off or paused, and what the model must be told of that."""

    cuts: int = 0
    pauses: int = 0
    unexplained: bool = False
    """The last reply was cut, and the model has not been told."""
    is_answer_open: bool = False
    """The last reply was the start of an answer."""
    abandoned: bool = False
    """A halt or a message from the user came before the rest of it, and the model has not been told."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Reply(message=message):
                self.cuts = self.cuts + 1 if message.stop == "length" else 0
                self.pauses = self.pauses + 1 if message.stop == "pause" else 0
                self.unexplained = message.stop == "length" and not message.calls
                self.is_answer_open = message.is_cut and not message.calls
                self.abandoned = False
            case Notice(source=source) if source == _SOURCE:
                self.unexplained = self.abandoned = False
            case Halt() | Input(source="user"):
                self.cuts = self.pauses = 0
                self.unexplained = False
                self.abandoned = self.abandoned or self.is_answer_open
                self.is_answer_open = False


class Continuation(Feature, TurnRole):
    folds = (CutReplies,)

    async def before_cell(self, call: ToolCall) -> Proposal:
        is_cut = self.agent.log.fold(CutReplies).cuts > 0
        return [CellResult(call.id, (Text(_NOT_RUN),), "refused")] if is_cut else ()

    async def before_request(self) -> Proposal:
        state = self.agent.log.fold(CutReplies)
        is_embedded = self.agent.models.is_embedded(self.agent.calls.model.partition("/")[0])
        if state.cuts >= most_pieces(is_embedded):
            problem = f"{state.cuts} replies in a row were cut off by the output limit."
            advice = "Raise maxTokens in models.json, or lower --thinking."
            if is_embedded:
                advice = "Raise LLAMA_ARG_N_PREDICT, or choose a stronger --model."
            return [Halt("failed", f"{problem} {advice}", "output_limit")]
        if state.pauses >= _MOST_PAUSES:
            return [Halt("failed", f"The provider paused the reply {state.pauses} times in a row.", "model")]
        if state.abandoned:
            return [Notice(_SOURCE, _START_AFRESH)]
        return [Notice(_SOURCE, GO_ON)] if state.unexplained else ()

    async def carry_over(self) -> Sequence[str]:
        """Say where a cut answer stopped, since a compaction may take the reply out of the context."""
        ending = self.agent.log.fold(Turn).unfinished[-_CARRIED_CHARACTERS:]
        return [f"Your answer so far is kept. Go on from exactly where it stops:\n{ending}"] if ending else ()
