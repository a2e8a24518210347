"""Rules map real paths to what may be done at and below them. The deepest rule decides."""

Rules = dict[str, str]

WRITE, READ, HIDE = "write", "read", "hide"
GUARD = "guard"
"""As `READ`, but inside a folder that must stay fully writable. That takes a mount, so Landlock skips it."""


def parents(path: str) -> list[str]:
    """Return the folders above a path, the nearest first."""
    found = []
    while path not in ("/", ""):
        path = path.rpartition("/")[0] or "/"
        found.append(path)
    return found


def around(rules: Rules, path: str) -> str:
    """What would hold at `path` if it had no rule of its own."""
    while path := path.rpartition("/")[0]:
        if path in rules:
            return rules[path]
    return rules.get("/", READ)


def at(rules: Rules, path: str) -> str:
    return rules.get(path) or around(rules, path)
