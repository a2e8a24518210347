"""Planning a round: each attempt's model and hint, and what the round is likely to cost."""

import os
from collections.abc import Sequence

from whorl.agent.agent import Agent
from whorl.core.errors import UsageError
from whorl.core.log.context import Context
from whorl.core.log.spend import Spend
from whorl.core.messages import Usage
from whorl.core.settings import MOST_ATTEMPTS
from whorl.features.attempts.rounds import Attempt, AttemptsBegan, Rounds
from whorl.models.naming import split_thinking
from whorl.safety.copies.feature import Copies

_ASSUMED_TURNS = 10
_ASSUMED_RESULT = 500
_ASSUMED_REPLY = 300
"""These two are in tokens. The second serves until the session has had a reply."""


def check_count(count: int) -> None:
    if not 1 <= count <= MOST_ATTEMPTS:
        raise UsageError(f"The number of attempts must be from 1 to {MOST_ATTEMPTS}, and not {count}.")


async def plan(
    agent: Agent,
    count: int,
    task: str = "",
    check: str | None = None,
    score: str | None = None,
    models: Sequence[str] = (),
    hints: Sequence[str] = (),
) -> AttemptsBegan:
    """Return the entry that begins a round. Models and hints go to the attempts in turn."""
    check_count(count)
    await agent.feature(Copies).check()
    settings = agent.settings
    choices = [await _choice(agent, name) for name in models or settings.attempts_models or [""]]
    hints = hints or settings.attempts_hints or [""]
    attempts = tuple(
        Attempt(place + 1, os.urandom(6).hex(), *choices[place % len(choices)], hints[place % len(hints)])
        for place in range(count)
    )
    gates = settings.autonomous_gates
    return AttemptsBegan(
        agent.log.fold(Rounds).latest + 1,
        attempts,
        _likely_cost(agent, attempts),
        gates,
        None if check in gates else check,
        settings.attempts_score or score,
        task,
    )


async def _choice(agent: Agent, given: str) -> tuple[str, str | None]:
    """Return a model's full name and its thinking level. Without a name, they are the session's."""
    name, level = split_thinking(given or None)
    model = await agent.models.choose(name, None, agent.cwd) if name else agent.calls.model
    return model, level or agent.log.fold(Context).thinking


def _likely_cost(agent: Agent, attempts: Sequence[Attempt]) -> str:
    context = agent.calls.measure().tokens
    so_far = agent.log.fold(Spend).own
    reply = so_far.usage.output // so_far.turns if so_far.turns else _ASSUMED_REPLY
    tokens = 0
    costs = []
    for attempt in attempts:
        price = agent.models.describe(attempt.model).price
        cached = context if so_far.turns and attempt.model == agent.calls.model else 0
        for turn in range(_ASSUMED_TURNS):
            prompt = context + turn * (reply + _ASSUMED_RESULT)
            usage = Usage(input=prompt - cached, output=reply, cache_read=cached)
            cached = prompt
            tokens += usage.total
            costs.append(price.of(usage) if price else None)
    money = "at an unknown price" if None in costs else f"and ${sum(filter(None, costs)):.2f}"
    return f"about {round(tokens, -3):,} tokens {money}, if each takes {_ASSUMED_TURNS} turns"
