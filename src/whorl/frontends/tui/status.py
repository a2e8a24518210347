"""The lines around the prompt: what the agent is doing, what waits for it, and the session's facts."""

import time
from typing import Any

from rich.text import Text

from whorl.frontends.tui import drawing
from whorl.frontends.tui.labels import Lines

Facts = dict[str, Any]

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME = 0.125
_QUEUE_ROWS = 4
_FLASH = 3.0


class Activity(Lines):
    def __init__(self, stop_key: str) -> None:
        super().__init__()
        self._stop = f"{stop_key} interrupts"
        self._facts: Facts = {}
        self._doing, self._kind, self._since = "", "rest", 0.0

    def on_mount(self) -> None:
        self._timer = self.set_interval(_FRAME, self.refresh, pause=True)

    def show(self, facts: Facts, local: str = "") -> None:
        """`local` is what this client is waiting for."""
        doing = local or facts.get("activity", "")
        kind = "local" if local else facts.get("activity_kind", "rest")
        if kind != self._kind:
            self._kind, self._since = kind, time.monotonic()
        self._facts, self._doing, self._spins = facts, doing, bool(local or facts.get("is_busy"))
        self._timer.resume() if doing and self._spins else self._timer.pause()
        self.styles.height = len(self.texts(80))
        self.refresh()

    def texts(self, width: int) -> list[Text]:
        lines, queue, now = [Text()], self._facts.get("queue", []), time.monotonic()
        if doing := "running a cell" if self._kind == "cell" else self._doing:
            mark = _SPINNER[int(now / _FRAME) % len(_SPINNER)] if self._spins else "…"
            elapsed = f"  {drawing.span(now - self._since)}" * self._spins
            left = drawing.words(
                (f"{mark} {doing[0].upper()}{doing[1:]}", drawing.ACCENT), (elapsed, drawing.QUIET)
            )
            keys = f"{self._stop} · Enter steers · Alt+Enter queues"
            keys = keys if width > left.cell_len + len(keys) + 2 else self._stop
            lines.append(drawing.spread(left, drawing.words((keys, drawing.QUIET)), width))
        for each in queue[-_QUEUE_ROWS:]:
            left = drawing.words(
                ("  steer: " if each["mode"] == "steer" else "  after: ", drawing.QUIET), each["text"]
            )
            more = f"{len(queue) - _QUEUE_ROWS} more · " * (len(queue) > _QUEUE_ROWS)
            lines.append(
                drawing.spread(
                    left, drawing.words((f"{more}↑ edits" * (each is queue[-1]), drawing.QUIET)), width
                )
            )
        return lines


class StatusLine(Lines):
    def __init__(self) -> None:
        super().__init__()
        self._facts: Facts = {}
        self._flash, self._until = "", 0.0

    def show(self, facts: Facts) -> None:
        self._facts = facts
        self.refresh()

    def flash(self, text: str) -> None:
        self._flash, self._until = text, time.monotonic() + _FLASH
        self.set_timer(_FLASH + 0.05, self.refresh)
        self.refresh()

    def texts(self, width: int) -> list[Text]:
        facts = self._facts
        if time.monotonic() < self._until or "window" not in facts:
            return [drawing.words((f"  {self._flash}" * (time.monotonic() < self._until), drawing.ACCENT))]
        share, mode = facts["context"] / facts["window"], facts.get("sandbox", "off")
        cost = drawing.dollars(facts["cost"] if facts["is_priced"] or facts["cost"] else None)
        right = drawing.words(
            ("auto · " * facts.get("autonomous", False), drawing.ACCENT),
            (
                f"{share:.0%} of {drawing.amount(facts['window'])}",
                drawing.BAD if share > 0.9 else drawing.QUIET,
            ),
            (f" · {cost}{'+' * bool(facts['cost'] and not facts['is_priced'])} · ", drawing.QUIET),
            (mode, drawing.QUIET) if mode in ("workspace", "read-only") else (f"sandbox {mode}", drawing.BAD),
        )
        left = drawing.words(
            (f"  {facts['model']}" + f":{facts['thinking']}" * bool(facts["thinking"]), drawing.QUIET)
        )
        if goal := facts.get("goal"):
            state = f"{goal['status']}: " * (goal["status"] != "active")
            left += drawing.words((" · ", drawing.QUIET), (f"◎ {state}{goal['objective']}", drawing.ACCENT))
        return [drawing.spread(left, right, width)]
