"""What the model and the user are told about attempts."""

from collections.abc import Sequence

from whorl.client import items
from whorl.core.log.entries import Entry, Input
from whorl.core.log.location import Copy
from whorl.core.messages import text_of
from whorl.core.text import clip_middle, count, encodable
from whorl.features.attempts.rounds import (
    SOURCE,
    Attempt,
    AttemptChanged,
    AttemptChosen,
    AttemptsBegan,
    AttemptsEnded,
    Chooser,
)

INSPECT = "/attempts show N shows one, and /attempts take N takes it."
_REASONS: dict[Chooser, str] = {
    "gates": "It was the first to pass.",
    "score": "It has the highest score.",
    "opinion": "There was no gate, so this is only a model's opinion of the diffs.",
    "default": "Nothing showed it to be better than the others.",
    "user": "The user chose it.",
}


def unfinished_cell(is_running: bool) -> str:
    """Return what an attempt sees as the result of a cell that was pending as it began."""
    return "[This cell ran as far as rlm.attempts.]" if is_running else "[This cell was not run.]"


def brief(began: AttemptsBegan, attempt: Attempt, copy: Copy) -> str:
    """Return an attempt's first input. No two are alike, so even a model that never varies can differ."""
    gates = ", ".join(f"`{gate}`" for gate in began.all_gates)
    moved = f"Your copy is in {copy.root}. Use that in every path that had {copy.project}, in variables too."
    lines = [
        f"You are attempt {attempt.number} of {len(began.attempts)}, in a private copy of the files and "
        "variables. Only the best attempt's work is kept. Nobody can answer a question.",
        "" if copy.is_layered else encodable(moved),
        f"When you stop, you are judged once, with the original tests, by: {gates}." if gates else "",
        f"The highest number from `{began.score}` wins." if began.score else "",
        f"Your approach: {attempt.hint}" if attempt.hint else "",
        f"Your task: {began.task}" if began.task else "Do the task now.",
    ]
    return "\n".join(filter(None, lines))


def taken(number: int, total: int, by: Chooser) -> str:
    return f"Took attempt {number} of {total}. {_REASONS[by]}"


def news_of_taking(chosen: AttemptChosen, total: int, copy: Copy, note: str) -> str:
    """Return what the model is told when an attempt has been taken."""
    sentences = [
        taken(chosen.number, total, chosen.by),
        f"The changes of attempt {chosen.replaces} were taken back." if chosen.replaces else "",
        f"The attempts are over. Its changes to files are now in {copy.project}, and its jobs have ended.",
        "" if copy.is_layered else f"Use that in every path that has {copy.root}.",
        "Your variables are as they were." if chosen.is_late else "Its variables are yours.",
        note,
    ]
    return encodable(" ".join(filter(None, sentences)))


def line(attempt: Attempt) -> str:
    """Return one line with an attempt's state, the size of its diff, its cost and its verdict."""
    facts = [f"{count(attempt.files, 'file')}, +{attempt.added} -{attempt.removed}"]
    facts.append(count(attempt.bill.usage.total, "token"))
    if attempt.bill.cost:
        facts.append(attempt.bill.cost_text)
    if attempt.score is not None:
        facts.append(f"score {attempt.score:g}")
    return f"Attempt {attempt.number}: {attempt.state} ({'; '.join(facts)}). {attempt.verdict}".strip()


def what_it_tried(attempt: Attempt, diff: str, room: int) -> str:
    """Describe an attempt to the model, in about `room` characters."""
    parts = {"Its answer": attempt.answer, "Its diff": diff, "The gate's output": attempt.output}
    shown = [f"{name}:\n{clip_middle(text.strip(), room // 3)}" for name, text in parts.items() if text]
    return "\n".join((line(attempt), *shown))


def as_item(attempt: Attempt, activity: str = "") -> items.Attempt:
    return items.Attempt(
        number=attempt.number,
        child=attempt.child,
        model=attempt.model,
        hint=attempt.hint,
        state=attempt.state,
        activity=activity,
        verdict=attempt.verdict,
        finding=attempt.finding or attempt.verdict,
        score=attempt.score,
        files=attempt.files,
        added=attempt.added,
        removed=attempt.removed,
        tokens=attempt.bill.usage.total,
        cost=attempt.bill.whole_cost,
    )


def item_for(entry: Entry) -> items.Item | None:
    match entry:
        case AttemptsBegan():
            title = f"Starting {count(len(entry.attempts), 'attempt')}. Likely cost: {entry.likely_cost}."
            return items.Event("agent", title, attempts=_round(entry.round, entry.attempts))
        case AttemptChanged(attempt=attempt):
            kind: items.Kind = "passed" if attempt.state == "passed" else "agent"
            return items.Event(
                "failed" if attempt.state == "failed" else kind,
                line(attempt),
                level="status" if attempt.has_ended else "repeat",
                child=attempt.child,
                attempts=_round(entry.round, [attempt]),
            )
        case AttemptsEnded():
            shown = _round(entry.round, entry.attempts, has_ended=True, taken=entry.taken)
            return items.Event.of_text("agent", f"{entry.summary}\n{INSPECT}", attempts=shown)
        case Input() if entry.source == SOURCE:
            return items.Event.of_text("agent", text_of(entry.content), level="transcript", rows=0)
    return None


def _round(
    number: int, attempts: Sequence[Attempt], has_ended: bool = False, taken: int | None = None
) -> items.Attempts:
    return items.Attempts(number, list(map(as_item, attempts)), has_ended, taken)
