"""Keeping Claude's prompt cache alive while the agent waits for a cell, a job, a gate or a sub-agent."""

import asyncio
import contextlib

from msgspec.structs import replace

from whorl.agent.feature import Feature
from whorl.agent.roles import LifecycleRole
from whorl.agent.turn import Turn
from whorl.agent.waits import Waits
from whorl.core.errors import WhorlError
from whorl.core.log import entries
from whorl.core.log.context import Context
from whorl.core.log.fold import Fold
from whorl.core.messages import AssistantMessage
from whorl.core.tasks import unless
from whorl.models.adapters import claude_cache

_MOST_RENEWALS = 11
"""In one wait. Each costs at most a tenth of the input price, and a lapse costs 1.15 times that price."""
_RENEW_AT = 0.85
"""The share of its lifetime after which the cache is renewed."""


class CachedPrompt(Fold):
    """What is known of the last turn's prompt in the provider's cache."""

    model: str = ""
    """The model that has it cached, if it is still worth renewing."""
    used_at: float = 0.0
    renewals: int = 0

    def apply(self, entry: entries.Entry) -> None:
        match entry:
            case entries.CallStarted(purpose="turn"):
                self.model = ""
                self.used_at = entry.time
                self.renewals = 0
            case entries.Reply(usage=usage) if usage.cache_read or usage.cache_write:
                self.model = entry.model
            case entries.CallStarted(purpose="cache"):
                self.used_at = entry.time
                self.renewals += 1
            case entries.ModelCall(purpose="cache", usage=usage):
                has_missed = usage.cache_read <= usage.prompt / 2
                if has_missed or self.renewals >= _MOST_RENEWALS:
                    self.model = ""
            case entries.Compacted() | entries.Hidden() | entries.ModelChosen():
                self.model = ""
            case entries.Rewound() | entries.Forked():
                self.model = ""


class CacheRenewal(Feature):
    """Reads the cache shortly before it would lapse, which starts its lifetime again."""

    folds = (Waits, CachedPrompt)

    async def background(self) -> None:
        while self.agent.settings.keep_cache_alive:
            await self._keep_until_used()

    @property
    def _cached(self) -> CachedPrompt:
        return self.agent.log.fold(CachedPrompt)

    async def _keep_until_used(self) -> None:
        """Wait for a cached prompt, and renew it if that falls due. Return once it has been used again."""
        agent = self.agent
        await agent.log.until(lambda: self._cached.model == agent.calls.model)
        used_at = self._cached.used_at
        # A spent budget or a missing key is for the next turn to report.
        with contextlib.suppress(WhorlError):
            is_needed = await self._falls_due(used_at) and await self._expects_turn()
            if is_needed and (self._cached.model, self._cached.used_at) == (agent.calls.model, used_at):
                await self._renew()
        await self._used_since(used_at)

    async def _used_since(self, used_at: float) -> None:
        await self.agent.log.until(lambda: self._cached.used_at != used_at)

    async def _falls_due(self, used_at: float) -> bool:
        """Wait until the cache is about to lapse. Return False if it is used first, or cannot be renewed."""
        agent = self.agent
        context = agent.log.fold(Context)
        spec = agent.models.describe(self._cached.model)
        spec = replace(spec, compat=spec.compat | context.compat_for(self._cached.model))
        if not claude_cache.can_renew(spec, context.thinking_to_send):
            return False
        lifetime = claude_cache.lifetime(spec, agent.log.fold(Waits).had_long)
        used = asyncio.ensure_future(self._used_since(used_at))
        await unless(used, agent.clock.sleep_until(used_at + _RENEW_AT * lifetime))
        return self._cached.used_at == used_at and agent.clock.now() < used_at + lifetime

    async def _expects_turn(self) -> bool:
        """Return whether the agent waits for work of its own that will end. An idle server will not."""
        agent = self.agent
        if agent.log.fold(Turn).halt:
            return False
        if agent.busy or agent.children:
            return True
        return any([await feature.still_expects_news() for feature in agent.with_role(LifecycleRole)])

    async def _renew(self) -> None:
        """Send the last turn's request again, with room for one token of reply."""
        request = self.agent.calls.request()
        replies = (at for at, message in enumerate(request.messages) if isinstance(message, AssistantMessage))
        sent = request.messages[: max(replies, default=0)]
        has_long_waits = self.agent.log.fold(Waits).had_long
        await self.agent.calls.renew_cache(
            replace(request, messages=sent, purpose="cache", max_tokens=1, has_long_waits=has_long_waits)
        )
