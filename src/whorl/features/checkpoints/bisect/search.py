"""Choosing which states to check, to find where a check goes from passing to failing."""

from collections.abc import Awaitable, Callable

MOST_IN_ORDER = 10
"""Up to this many states are checked in order, which finds the first break even if there are several."""

Passes = Callable[[int], Awaitable[bool]]


async def first_failing(states: int, passes: Passes, every: bool) -> int | None:
    """Return a state that fails and follows one that passes, or None if none was found.

    `passes` takes a state's index, and is asked again about some, so it should remember its answers.
    """
    last = states - 1
    if every or states <= MOST_IN_ORDER:
        sample = list(range(states))
    elif await passes(0) and not await passes(last):
        sample = [0, last]
    else:
        sample = [step * last // (MOST_IN_ORDER - 1) for step in range(MOST_IN_ORDER)]
    good = None
    for index in sample:
        if await passes(index):
            good = index
        elif good is not None:
            return await _between(good, index, passes)
    return None


async def _between(good: int, bad: int, passes: Passes) -> int:
    while bad - good > 1:
        middle = (good + bad) // 2
        if await passes(middle):
            good = middle
        else:
            bad = middle
    return bad
