"""The lines around the prompt: what the agent is doing, what waits for it, and the session's facts."""

import time

from rich.text import Text

from whorl.core.stubs import Json
from whorl.core.text import short_duration
from whorl.frontends.tui import drawing
from whorl.frontends.tui.drawing import ACCENT, BAD, QUIET, quiet, spread, styled
from whorl.frontends.tui.labels import Lines

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME = 0.125
_QUEUE_ROWS = 4
_FLASH = 3.0


class Activity(Lines):
    """Above the prompt: what the agent is doing, and the messages that wait for it."""

    def __init__(self, stop_key: str) -> None:
        super().__init__()
        self._stop = f"{stop_key} interrupts"
        self._queued: list[Json] = []
        self._doing = ""
        self._kind = "rest"
        self._since = 0.0

    def on_mount(self) -> None:
        self._timer = self.set_interval(_FRAME, self.refresh, pause=True)

    def show(self, facts: Json, local: str) -> None:
        """`local` is what this client is waiting for."""
        if facts.get("questions"):  # the question's own panel says what it waits for
            facts = {"queue": facts.get("queue", [])}
        kind = "local" if local else facts.get("activity_kind", "rest")
        if kind != self._kind:
            self._kind = kind
            self._since = time.monotonic()
        self._queued = facts.get("queue", [])
        self._doing = "running a cell" if kind == "cell" else local or facts.get("activity", "")
        self._spins = bool(local or facts.get("is_busy"))
        if self._doing and self._spins:
            self._timer.resume()
        else:
            self._timer.pause()
        self.styles.height = len(self.texts(80))
        self.refresh()

    def texts(self, width: int) -> list[Text]:
        lines = [Text()]
        if self._doing:
            now = time.monotonic()
            mark = _SPINNER[int(now / _FRAME) % len(_SPINNER)] if self._spins else "…"
            elapsed = f"  {short_duration(now - self._since)}" if self._spins else ""
            left = styled((f"{mark} {self._doing[0].upper()}{self._doing[1:]}", ACCENT), (elapsed, QUIET))
            keys = f"{self._stop} · Enter steers · Alt+Enter queues"
            keys = keys if width > left.cell_len + len(keys) + 2 else self._stop
            lines.append(spread(left, quiet(keys), width))
        hidden = len(self._queued) - _QUEUE_ROWS
        hint = f"{hidden} more · ↑ edits" if hidden > 0 else "↑ edits"
        for message in self._queued[-_QUEUE_ROWS:]:
            when = "  steer: " if message["mode"] == "steer" else "  after: "
            left = styled((when, QUIET), message["text"])
            lines.append(spread(left, quiet(hint if message is self._queued[-1] else ""), width))
        return lines


class StatusLine(Lines):
    """Below the prompt: the model, the goal, the context, the cost and the sandbox."""

    def __init__(self) -> None:
        super().__init__()
        self._facts: Json = {}
        self._flash = ""
        self._flash_until = 0.0

    def show(self, facts: Json) -> None:
        self._facts = facts
        self.refresh()

    def flash(self, text: str) -> None:
        """Show `text` in place of the line for a moment."""
        self._flash = text
        self._flash_until = time.monotonic() + _FLASH
        self.set_timer(_FLASH + 0.05, self.refresh)
        self.refresh()

    def texts(self, width: int) -> list[Text]:
        facts = self._facts
        if time.monotonic() < self._flash_until:
            return [styled((f"  {self._flash}", ACCENT))]
        if "window" not in facts:
            return []
        thinking = f":{facts['thinking']}" if facts["thinking"] else ""
        left = quiet(f"  {facts['model']}{thinking}")
        if goal := facts.get("goal"):
            state = "" if goal["status"] == "active" else f"{goal['status']}: "
            left += styled((" · ", QUIET), (f"◎ {state}{goal['objective']}", ACCENT))
        cost = drawing.dollars(facts["cost"])
        if not facts["is_priced"]:
            cost = f"{cost}+" if facts["cost"] else drawing.dollars(None)
        share = facts["context"] / facts["window"]
        mode = facts.get("sandbox", "off")
        right = styled(
            ("plan · " if facts.get("planning") else "", ACCENT),
            ("auto · " if facts.get("autonomous") else "", ACCENT),
            (f"{share:.0%} of {drawing.short_number(facts['window'])}", BAD if share > 0.9 else QUIET),
            (f" · {cost} · ", QUIET),
            (mode, QUIET) if mode in ("workspace", "read-only") else (f"sandbox {mode}", BAD),
        )
        return [spread(left, right, width)]
