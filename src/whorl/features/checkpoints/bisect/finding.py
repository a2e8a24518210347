"""What a bisection has found, and how that is put to the user."""

from typing import Literal

from msgspec import Struct

from whorl.core.text import count
from whorl.features.checkpoints import wording

Cause = Literal["cell", "between_cells", "outside_edit", "failed_from_start", "never_failed"]


class Finding(Struct, frozen=True, kw_only=True):
    """The result of `whorl bisect --json`."""

    cause: Cause
    cell: int | None = None
    code: str | None = None
    previous_cell: int | None = None
    """The cell that ran just before the break."""
    files: list[str] = []
    diff: str = ""
    verdict: str = ""
    output: str = ""
    """Of the run that failed."""
    passed_at_start: bool
    passes_now: bool
    states: int
    states_checked: int
    is_certain: bool
    """Whether every state was checked that could have an earlier break."""
    not_restored: list[str] = []
    text: str = ""


def describe(found: Finding, check: str) -> str:
    files = f"Changed:{wording.rows(found.files)}" if found.files else ""
    left = wording.rows(found.not_restored, 10)
    return wording.paragraphs(
        " ".join(filter(None, (_headline(found, check), *_remarks(found)))),
        _indented((found.code or "").strip("\n")),
        files,
        found.diff.rstrip("\n"),
        f"The check {found.verdict}{':' if found.output else '.'}" if found.verdict else "",
        _indented(found.output),
        f"These files could not be put back in the copy:{left}" if left else "",
        _advice(found),
    )


def _headline(found: Finding, check: str) -> str:
    when = f"after cell {found.previous_cell}" if found.previous_cell else "before the first cell"
    match found.cause:
        case "cell":
            return f"Cell {found.cell} broke `{check}`."
        case "between_cells":
            who = "a background job, a gate, a sub-agent or the taking of an attempt"
            return f"No cell broke `{check}`. It broke {when}, through {who}."
        case "outside_edit":
            return f"`{check}` was broken by an edit that no cell made, {when}."
        case "failed_from_start":
            return f"`{check}` failed from the start, before the first cell."
    return f"`{check}` never fails in the states that were checked, from the start until now."


def _remarks(found: Finding) -> list[str]:
    remarks = []
    if found.cause != "failed_from_start" and not found.passed_at_start:
        remarks.append("It also failed at the start, and passed in between.")
    if found.cause != "never_failed" and found.passes_now:
        remarks.append("It passes now.")
    if not found.is_certain:
        checked = f"Whorl checked {found.states_checked} of {count(found.states, 'state')}"
        remarks.append(f"{checked}, and may have missed a break that was mended. --every checks each.")
    return remarks


def _advice(found: Finding) -> str:
    if found.cause == "cell":
        return f"/rewind {found.previous_cell or 0} returns the session to before that cell."
    if found.cause == "failed_from_start" and not found.passes_now:
        return "Installed packages and all that is outside the project were as they are now in every run."
    return ""


def _indented(text: str) -> str:
    return "\n".join(f"    {line}".rstrip() for line in text.splitlines())
