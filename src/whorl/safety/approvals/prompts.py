"""The words of an approval. They are Whorl's own, apart from the target."""

from whorl.core.log.questions import Asked
from whorl.safety.sandbox.refusals import Refusal

_LABELS = {"once": "Allow once", "session": "Allow for this session", "project": "Allow for this project"}
_SYNONYMS = dict.fromkeys(("yes", "y", "allow", "approve"), "once") | dict.fromkeys(("n", "deny"), "no")
_QUESTIONS = {
    "host": "Let the agent connect to {}?",
    "write": "Let the agent change {}?",
    "read": "Let the agent read the hidden {}?",
    "credential": "Let the agent sign in with your credential for {}?",
}
_RISKS = {
    "host": "It could send your project's files there.",
    "write": "/undo does not cover changes outside the project.",
    "read": "It may hold credentials, which the agent could then use.",
    "credential": "It can use the credential, but cannot read it.",
}


def approval(refusal: Refusal, has_work_to_lose: bool, reply: int) -> Asked:
    """Return the question for a refusal. `reply` is the id of the asking agent's latest reply."""
    right = refusal.right
    target = repr(refusal.target) if " " in refusal.target else refusal.target
    detail = _RISKS[right]
    if has_work_to_lose and right != "host":
        detail += "\nAllowing this may restart the kernel: variables stay, and running jobs end."
    allowed = f"The user has allowed: {right} {refusal.target}"
    go_on = "Run what was refused again, and go on."
    return Asked(
        _QUESTIONS[right].format(target),
        (*_LABELS, "no"),
        "approval",
        detail,
        labels=(*_LABELS.values(), "No"),
        synonyms=_SYNONYMS,
        takes_text=False,
        instructions={
            "once": f"{allowed}, for your next cell only. {go_on}",
            "session": f"{allowed}. {go_on}",
            "project": f"{allowed}. {go_on}",
            "no": f"The user has refused: {right} {refusal.target}. Do without it, and seek no way round.",
        },
        subject={"right": right, "target": refusal.target, "reply": str(reply)},
    )
