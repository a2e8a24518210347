"""Keeping a conversation within the window of a server that the user runs, and saying how to widen it."""

from dataclasses import dataclass

from whorl.core.events import Emit, Status
from whorl.core.messages import Fault
from whorl.models.http import HttpClient
from whorl.models.lists import truncation
from whorl.models.lists.server import Server
from whorl.models.lists.store import LONGEST_FETCH, ModelLists
from whorl.models.providers import Provider
from whorl.models.request import Request
from whorl.models.spec import Access, ModelSpec, Software

_HOW_TO_WIDEN: dict[Software, str] = {
    "ollama": "start Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more",
    "lmstudio": "load the model in LM Studio with a context length of 32768 or more",
    "vllm": "start vLLM with --max-model-len 32768 or more",
    "llamacpp": "start llama-server with --ctx-size 32768 or more for each slot",
}
_SMALL_WINDOW = 16_384
_LEAST_WINDOW = 2048


@dataclass
class ServerWindow:
    """The window that a server really gives a model, whatever `models.json` says."""

    _lists: ModelLists
    _provider: Provider
    _spec: ModelSpec
    _client: HttpClient
    _tell: Emit
    _idle_timeout: float

    @property
    def _software(self) -> Software | None:
        return self._lists.of(self._provider).software

    @property
    def _tokens(self) -> int | None:
        offer = self._lists.of(self._provider).find(self._spec.id)
        return offer.window if offer and offer.is_loaded else None

    def warn_if_small(self) -> None:
        if self._software and self._tokens and self._tokens < _SMALL_WINDOW:
            problem = (
                f"{self._spec.name} has a window of only {self._tokens:,} tokens, so it will often compact."
            )
            self._tell(Status(f"{problem} To widen it, {_HOW_TO_WIDEN[self._software]}."))

    async def find_cut(self, access: Access, sent: Request, counted: int) -> Fault | None:
        """Return an overflow if the server answered without reading the whole prompt."""
        software = self._software
        if software not in ("ollama", "lmstudio") or not truncation.is_in_doubt(sent, counted, self._tokens):
            return None
        # The call has loaded the model, and perhaps with another window than before.
        server = Server(self._spec, access, self._client, self._idle_timeout)
        await self._lists.refresh(self._provider, server, LONGEST_FETCH)
        self.warn_if_small()
        is_cut = truncation.count_shows_cut(sent, counted, self._tokens)
        is_still_in_doubt = not is_cut and truncation.is_in_doubt(
            sent, counted, self._tokens or _LEAST_WINDOW
        )
        if is_still_in_doubt and software == "ollama":
            is_cut = await truncation.ollama_confirms_cut(server, sent)
        if not is_cut:
            return None
        problem = "The server dropped part of a prompt that did not fit its window, so the reply is not used."
        message = f"{problem} To widen the window, {_HOW_TO_WIDEN[software]}."
        self._tell(Status(message))
        return Fault("overflow", message)
