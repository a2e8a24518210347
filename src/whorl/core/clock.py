"""The clock that sessions use. Tests can run it fast, but cells' deadlines stay in real time."""

import asyncio
import time
from collections.abc import Mapping

from whorl.core.errors import UsageError

_LONGEST_SLEEP = 60.0


class Clock:
    """Wall time, running `speed` times as fast from the real moment `origin` on."""

    def __init__(self, speed: float = 1.0, origin: float | None = None) -> None:
        self._speed = speed
        self._origin = time.time() if origin is None else origin

    @classmethod
    def from_environment(cls, env: Mapping[str, str]) -> "Clock":
        """Read `WHORL_CLOCK=SPEED[@ORIGIN]`. With an origin, every process agrees on the time."""
        speed, _, origin = env.get("WHORL_CLOCK", "1").partition("@")
        try:
            if 0 < float(speed) < float("inf"):
                return cls(float(speed), float(origin) if origin else None)
        except ValueError:
            pass
        raise UsageError(f"WHORL_CLOCK must be SPEED or SPEED@UNIX_TIME, not {env['WHORL_CLOCK']!r}.")

    def now(self) -> float:
        return self._origin + (time.time() - self._origin) * self._speed

    def real_seconds(self, seconds: float) -> float:
        return seconds / self._speed

    async def sleep(self, seconds: float) -> None:
        await self.sleep_until(self.now() + seconds)

    async def sleep_until(self, moment: float) -> None:
        # In short sleeps, because asyncio's clock stops while a laptop is suspended.
        while self.now() < moment:
            await asyncio.sleep(min(self.real_seconds(moment - self.now()), _LONGEST_SLEEP))
