"""A round's attempts side by side: above the prompt while they work, and in the conversation afterwards."""

import math
from collections.abc import Sequence

from rich.text import Text
from textual.strip import Strip

from whorl.client import items
from whorl.core.text import count
from whorl.frontends.tui import drawing
from whorl.frontends.tui.blocks import Event
from whorl.frontends.tui.drawing import ACCENT, BAD, GOOD, QUIET, quiet, styled
from whorl.frontends.tui.labels import Lines

_LOOKS = {
    "working": ("●", ACCENT, "working"),
    "judging": ("○", ACCENT, "judging"),
    "passed": ("✓", GOOD, "gate passed"),
    "failed": ("✗", BAD, "gate failed"),
    "finished": ("✓", "", "finished"),
    "stopped": ("■", QUIET, "stopped"),
}
"""By state: the mark, its colour, and the words for a table that has no column for the gate."""
_GAP = "  "
_SHARE_OF_SCREEN = 0.35
_ROOM_FOR_GATE = 30
_WIDEST_APPROACH = 56


class AttemptsPanel(Lines):
    """Above the prompt: the attempts of the round that is under way."""

    def __init__(self) -> None:
        super().__init__()
        self._round: items.Attempts | None = None
        self._lines: list[Text] = []

    def show(self, round: items.Attempts | None) -> None:
        if round or self._round:
            self._round = round
            self.on_resize()

    def on_resize(self) -> None:
        width = (self.size.width or self.app.size.width) - 1 - drawing.GUTTER
        attempts = self._round.attempts if self._round else ()
        if len(attempts) > self.app.size.height * _SHARE_OF_SCREEN:
            lines = _short_table(attempts, width)
        else:
            lines = _table(attempts, width) if attempts else []
        self._lines = [styled(" " * drawing.GUTTER) + line for line in ([Text(), *lines] if lines else [])]
        self.styles.height = len(self._lines)
        self.refresh()

    def texts(self, width: int) -> list[Text]:
        return self._lines


class EndedRound(Event):
    """How a round ended, with a row for each attempt. Unfolded, it has what the rows have no room for."""

    def __init__(self, event: items.Event, round: items.Attempts) -> None:
        super().__init__(event.kind, event.title)
        self._round = round
        self._advice = event.detail

    def content(self) -> str:
        return "\n".join((self.title, *map(_in_full, self._round.attempts), self._advice))

    def draw(self, width: int) -> list[Strip]:
        attempts = self._round.attempts
        inner = width - drawing.GUTTER
        rows = [drawing.fitted(line, inner) for line in _table(attempts, inner, self._round.taken)]
        below = [*map(_in_full, attempts), self._advice] if self.is_open else [self._advice]
        rows += drawing.wrapped(drawing.prose("\n".join(below), QUIET), width)
        return super().draw(width) + drawing.with_gutter(rows)


def _table(attempts: Sequence[items.Attempt], width: int, taken: int | None = None) -> list[Text]:
    """Return a heading and a line for each attempt."""
    columns = {
        "#": [styled(str(attempt.number)) for attempt in attempts],
        "State": [_state(attempt, attempt.state, attempt.number == taken) for attempt in attempts],
        "Diff": [_diff(attempt) + quiet(f" in {count(attempt.files, 'file')}") for attempt in attempts],
        "Tokens": [styled(drawing.short_number(attempt.tokens)) for attempt in attempts],
        "Cost": [styled(drawing.dollars(attempt.cost)) for attempt in attempts],
    }
    if any(attempt.score is not None for attempt in attempts):
        columns["Score"] = [styled(_score(attempt)) for attempt in attempts]
    headed = [[quiet(name), *cells] for name, cells in columns.items()]
    room = min(_WIDEST_APPROACH, width - _aligned(headed)[0].cell_len - _ROOM_FOR_GATE)
    approaches = _approaches(attempts)
    if any(approaches) and room >= len("Approach"):
        for approach in approaches:
            approach.truncate(room, overflow="ellipsis")
        headed.append([quiet("Approach"), *approaches])
    gates = [quiet("Gate"), *map(_gate, attempts)]
    return [line + gate for line, gate in zip(_aligned(headed), gates, strict=True)]


def _short_table(attempts: Sequence[items.Attempt], width: int) -> list[Text]:
    """Return lines with as many attempts on each as fit."""
    cells = _aligned(
        [
            [styled(str(attempt.number)) for attempt in attempts],
            [_state(attempt, _LOOKS[attempt.state][2]) for attempt in attempts],
            [_diff(attempt) for attempt in attempts],
            [styled(_spent(attempt)) for attempt in attempts],
        ],
        gap=" ",
    )
    between = quiet("│ ")
    across = max(1, (width + between.cell_len) // (cells[0].cell_len + between.cell_len))
    down = math.ceil(len(cells) / across)
    return [between.join(cells[row::down]) for row in range(down)]


def _aligned(columns: Sequence[Sequence[Text]], gap: str = _GAP) -> list[Text]:
    """Return a line for each row, with each column as wide as its widest cell."""
    lines = [styled() for _ in columns[0]]
    for column in columns:
        widest = max(cell.cell_len for cell in column)
        for line, cell in zip(lines, column, strict=True):
            line.append_text(cell).append(" " * (widest - cell.cell_len) + gap)
    return lines


def _state(attempt: items.Attempt, words: str, is_taken: bool = False) -> Text:
    mark, colour, _ = _LOOKS[attempt.state]
    return styled((f"{mark} {words}", colour), (", taken" if is_taken else "", "bold"))


def _diff(attempt: items.Attempt) -> Text:
    added, removed = drawing.short_number(attempt.added), drawing.short_number(attempt.removed)
    return styled((f"+{added}", GOOD), (f" -{removed}", BAD))


def _score(attempt: items.Attempt) -> str:
    return "" if attempt.score is None else f"{attempt.score:g}"


def _spent(attempt: items.Attempt) -> str:
    if attempt.cost is None:
        return f"{drawing.short_number(attempt.tokens)} tok"
    return drawing.dollars(attempt.cost)


def _gate(attempt: items.Attempt) -> Text:
    """Return what the gates found, or until then what the attempt is doing."""
    match attempt.state:
        case "working":
            return quiet(f"not yet: {attempt.activity or 'starting'}")
        case "judging":
            return styled("running")
    return styled(attempt.finding) if attempt.finding else quiet("not run")


def _approaches(attempts: Sequence[items.Attempt]) -> list[Text]:
    """Return each attempt's hint, after its model if the models differ."""
    models_differ = len({attempt.model for attempt in attempts}) > 1
    models = [attempt.model.partition("/")[2] if models_differ else "" for attempt in attempts]
    pairs = zip(models, attempts, strict=True)
    return [styled(": ".join(filter(None, (model, attempt.hint)))) for model, attempt in pairs]


def _in_full(attempt: items.Attempt) -> str:
    hint = f", with the hint “{attempt.hint}”" if attempt.hint else ""
    return f"{attempt.number}. {attempt.model}{hint}. {attempt.verdict}".strip()
