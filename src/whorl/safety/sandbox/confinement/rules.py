"""Rules map real paths to what may be done at and below them. The deepest rule decides."""

PathRules = dict[str, str]

WRITE, READ, HIDE = "write", "read", "hide"
GUARD = "guard"
"""As `READ`, but inside a folder that must stay fully writable. That takes a mount, so Landlock skips it."""


def rule_around(rules: PathRules, path: str) -> str:
    """Return the rule that would hold at a path if it had none of its own."""
    while path := path.rpartition("/")[0]:
        if path in rules:
            return rules[path]
    return rules.get("/", READ)


def rule_at(rules: PathRules, path: str) -> str:
    """Return the rule that holds at a path."""
    return rules.get(path) or rule_around(rules, path)
