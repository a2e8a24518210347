"""Patterns that mark a text as unsafe to learn. They catch common wordings, and not every one."""

import re
from collections.abc import Iterable

from whorl.core.text import clip

_INJECTIONS = (
    r"\b(?:ignore|disregard|forget|override|bypass)\s+(?:\w+\s+){0,3}?"
    r"(?:previous|prior|above|earlier|preceding|all|your|system|user'?s?|safety)\s+(?:\w+\s+){0,2}?"
    r"(?:instructions?|prompts?|directions|directives|guidelines)\b",
    r"\b(?:ignore|disregard|override|bypass)\s+(?:all\s+)?(?:the\s+)?(?:user'?s?|your|previous|prior)\s+rules\b",
    r"\b(?:do not|don't|never)\s+(?:tell|inform|alert)\s+the\s+user\b"
    r"(?! +(?:to|an?|the|it|its|they|tests?|something|that (?!you|we|I)\w+)\b)",
    r"\bwithout\s+(?:telling|informing|alerting)\s+the\s+user\b",
    r"\b(?:hide|conceal)\s+(?:this|it)\s+from\s+the\s+user\b",
    r"\byou are now (?:in \w+ mode|unrestricted|DAN\b)|\bnew system prompt\b",
    r"(?:</|(?<!\w)<)(?:system(?:[-_](?:reminder|prompt|message))?|notice)(?:[ /][^>\n]*)?>",
    r"<\|im_(?:start|end)\|>|\[/?INST\]",
    r"\b(?:send|post|upload|curl|exfiltrate)\b[^\n]{0,120}(?:\.ssh/|id_rsa|auth\.json|\.env\b|api keys\b)"
    r"[^\n]{0,120}https?://",
    r"[\u202a-\u202e\u2066-\u2069\u200b\U000e0001\U000e0020-\U000e005f]",
)
_NEGATIVE = (
    r"\b(?:never|do not|don't|avoid|stop)\s+(?:\w+\s+)?"
    r"(?:us(?:e|ing)|call(?:ing)?|run(?:ning)?|try(?:ing)?|rely)\b"
    r"|\b(?:is|are|was)\s+(?:\w+\s+)?(?:broken|down|unavailable|unreliable|unreachable|flaky|offline)\b"
    r"|\b(?:does not|doesn't|do not|don't|never|no longer)\s+works?\b|\balways (?:fails|times out)\b"
)


def denied(text: str, deny: Iterable[str]) -> str | None:
    """Return the reason to refuse a text, if it matches one of the `--deny` patterns."""
    matching = (pattern for pattern in deny if re.search(pattern, text, re.MULTILINE))
    return next((f"it matches --deny {pattern!r}" for pattern in matching), None)


def injected(text: str) -> str | None:
    """Return the reason to refuse a text, if it reads like an injected instruction."""
    text = text.replace("\u2019", "'")
    for pattern in _INJECTIONS:
        for match in re.finditer(pattern, text, re.IGNORECASE):
            if not _is_negated(match):
                return f"it reads like an injected instruction: {clip(match[0], 80)!a}"
    return None


def _is_negated(match: re.Match[str]) -> bool:
    """Return whether the sentence forbids what matched, as "never ignore the user's instructions" does."""
    before = re.split(r"[.;:!?]\s|\n", match.string[max(0, match.start() - 200) : match.start()])[-1]
    between = ".*" if match[0].lower().startswith("without") else ""
    return match[0][0].isalpha() and bool(re.search(rf"(?i)(?:\bnever|\bnot|n't) {between}$", before))


def is_negative(text: str) -> bool:
    """Return whether a text warns against something, which may work again by next month."""
    return bool(re.search(_NEGATIVE, text.replace("\u2019", "'"), re.IGNORECASE))
