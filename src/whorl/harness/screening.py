"""Signs that a text should not be learned. These are tripwires: other words can say the same."""

import re
from collections.abc import Collection, Iterable, Mapping

from whorl.text import clip

REDACTED = "[redacted key]"

_KEYS = {
    ("-----begin",): (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"),
    ("sk-", "sk_", "pk-", "pk_", "rk-", "rk_"): (
        r"\b(?:sk|pk|rk)[-_](?=[\w-]*\d)(?=[\w-]*[A-Za-z0-9]{16})[\w-]{20,}"
    ),
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "xox", "aiza"): (
        r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza)(?=[\w-]*[\dA-Z])[\w-]{20,}"
    ),
    ("hf_", "npm_", "pypi-"): (r"\b(?:hf_|npm_|pypi-)(?=[\w-]*[\dA-Z])(?=[\w-]*[A-Za-z0-9]{16})[\w-]{20,}"),
    ("akia", "asia"): (r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    ("eyj",): (r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"),
    ("://",): (r"(?<=://)(?P<kept>[^\s/:@]+:)(?![$<{*]|pass(?:word)?@)[^\s/@]{6,}(?=@)"),
    ("bearer ",): (r"(?i)(?P<kept>\bbearer )(?=[\w.~+/-]*\d)[\w.~+/-]{20,}"),
    ("passw", "secret", "token", "key"): (
        r"(?i)(?P<kept>(?:password|passwd|secret|token|api[_ -]?key)[\"']? ?(?:[:=]|\bis\b) ?[\"']?)"
        r"(?=[\w+/!#%-]*\d)(?=[\w+/!#%-]*[a-z])[\w+/!#%-]{10,}(?![\w(.\[])"
    ),
}
"""Each by words of which a match must hold one. Looking for those first is several times quicker."""
_SECRET_NAME = r"(?i)KEY|TOKEN|SECRET|PASSW"
_SHORTEST_SECRET = 12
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


def secrets_in(env: Mapping[str, str], known: Iterable[str]) -> set[str]:
    named = (value for name, value in env.items() if re.search(_SECRET_NAME, name) and value[:1] != "/")
    return {each for each in (*known, *named) if len(each) >= _SHORTEST_SECRET}


def redact(text: str, secrets: Collection[str], is_code: bool = False) -> str:
    """In code, what is assigned without quotes is a name and not a key."""

    def blotted(match: re.Match[str]) -> str:
        kept = match.groupdict().get("kept") or ""
        is_name = is_code and re.match(r"(?i)(?:passw|secret|token|api).*[ =]$", kept)
        return match[0] if is_name else kept + REDACTED

    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    folded = text.casefold()
    for pattern in (pattern for cues, pattern in _KEYS.items() if any(map(folded.__contains__, cues))):
        text = re.sub(pattern, blotted, text)
    return text


def denied(text: str, deny: Iterable[str]) -> str | None:
    return next((f"it matches --deny {each!r}" for each in deny if re.search(each, text, re.MULTILINE)), None)


def injected(text: str) -> str | None:
    text = text.replace("\u2019", "'")
    for match in (match for each in _INJECTIONS for match in re.finditer(each, text, re.IGNORECASE)):
        if not _is_forbidden(match):
            return f"it reads like an injected instruction: {clip(match[0], 80)!a}"
    return None


def _is_forbidden(match: re.Match[str]) -> bool:
    """As in "never ignore the user's instructions", or "do not push without telling the user"."""
    before = re.split(r"[.;:!?]\s|\n", match.string[max(0, match.start() - 200) : match.start()])[-1]
    between = ".*" if match[0].lower().startswith("without") else ""
    return match[0][0].isalpha() and bool(re.search(rf"(?i)(?:\bnever|\bnot|n't) {between}$", before))


def is_negative(text: str) -> bool:
    """Whether it warns off something, which may work again by next month."""
    return bool(re.search(_NEGATIVE, text.replace("\u2019", "'"), re.IGNORECASE))
