"""Changing the model, or its thinking level, in the middle of a session."""

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.core.log.context import Context
from whorl.core.log.entries import ModelChosen
from whorl.core.messages import Thinking
from whorl.features.conversation import stubs
from whorl.models.naming import split_thinking
from whorl.models.search import FoundModel
from whorl.models.spec import ModelSpec


class ModelSwitching(Feature):
    @command(stubs.set_model, slash="model", any_agent=True)
    async def model(self, name: str | None = None) -> str:
        """Show the model, or switch to provider/id[:thinking] from the next request on."""
        if name:
            name, level = split_thinking(name)
            model = await self.agent.models.choose(name, None, self.agent.cwd)
            self.agent.append(ModelChosen(model, level or self.agent.log.fold(Context).thinking))
        return self._current()

    @command(stubs.set_thinking, slash="effort", any_agent=True)
    async def effort(self, level: Thinking | None = None) -> str:
        """Show the thinking level, or set it: off, minimal, low, medium, high, xhigh or max."""
        if level:
            self.agent.append(ModelChosen(self.agent.calls.model, level))
        return self._current()

    @command(stubs.search_models)
    async def search(self, query: str = "") -> list[FoundModel]:
        await self.agent.models.read_list(self.agent.calls.model)
        return await self.agent.models.search(query)

    @command(stubs.describe_models)
    async def describe(self, names: list[str] | None = None) -> list[ModelSpec]:
        wanted = [self.agent.calls.model] if names is None else names
        return [self.agent.models.describe(name) for name in wanted]

    def _current(self) -> str:
        thinking = self.agent.log.fold(Context).thinking
        return self.agent.calls.model + (f":{thinking}" if thinking else "")
