"""Reading and editing the JSON files that people write by hand."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from whorl.core import files, jsondata, size_limits
from whorl.core.errors import UsageError, suggest
from whorl.core.text import decode

T = TypeVar("T")

LARGEST = 256 * size_limits.MIB
# A string or a comment that is left open still matches, or each later opening would be searched from.
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_COMMENT = re.compile(rf"({_STRING}|/\*(?!.*?\*/).*)|//[^\n]*|/\*.*?\*/", re.DOTALL)
_KEY = re.compile(rf"[\s,]*({_STRING})\s*:\s*")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")


def read_object(path: Path, newest_version: int = 1) -> dict[str, Any]:
    """Read a file's object, which may have comments and trailing commas. A missing file gives `{}`."""
    try:
        data = size_limits.read(path, LARGEST)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return _parsed(decode(data), path, newest_version)


def _parsed(text: str, path: Path, newest_version: int = 1) -> dict[str, Any]:
    text = _without_comments(text)
    if not text.strip():
        return {}
    try:
        value = jsondata.strict(text, object_pairs_hook=_without_repeats)
        if "\\u" in text:  # refuse lone surrogates, except those that stand for a path's stray bytes
            json.dumps(value, ensure_ascii=False).encode(errors="surrogateescape")
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}, column {error.colno}: {error.msg}.") from None
    except jsondata.NotFinite as error:
        bare = re.sub(_STRING, "", text)
        line = bare.count("\n", 0, bare.find(error.written)) + 1
        raise UsageError(f"{path}, line {line}: {error}.") from None
    except UnicodeEncodeError as error:
        raise UsageError(f"{path}: {error.object[error.start]!a} is only half of a character.") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}.") from None
    if not isinstance(value, dict):
        raise UsageError(f"{path} must hold a JSON object, between braces.")
    value.pop("$schema", None)
    written = value.pop("version", 1)
    version = re.fullmatch(r"([0-9]{1,9})(\.0+)?", str(written).strip())
    if not version:
        expected = f"a whole number, such as {newest_version}"
        raise UsageError(f"{path}: the version must be {expected}, not {json.dumps(written)}.")
    if int(version[1]) > newest_version:
        raise UsageError(f"{path} has version {version[1]}; this Whorl reads up to {newest_version}.")
    return value


def write_key(path: Path, key: str, value: Any) -> None:
    """Set one key of a file's object, and leave its comments and its layout as they are."""
    text, top = _read_for_editing(path)
    _save(path, _with_member(text, top, key, json.dumps(value, ensure_ascii=False), "  "))


def write_member(path: Path, section: str, key: str, value: Any, mode: int = 0o600) -> None:
    """Set one key of the object under the key `section`, as `write_key` would. None removes the key."""
    text, top = _read_for_editing(path)
    if section not in _members(text, top):
        text = _with_member(text, top, section, "{\n  }", "  ")
    opening = _members(text, top)[section].value_start + 1
    if value is None:
        text = _without_member(text, _members(text, opening)[key])
    else:
        encoded = json.dumps(value, ensure_ascii=False, indent=2).replace("\n", "\n    ")
        text = _with_member(text, opening, key, encoded, "    ")
    _save(path, text, mode)


def _read_for_editing(path: Path) -> tuple[str, int]:
    """Return a valid file's text, with an object added if it has none, and the place after its `{`."""
    read_object(path)
    text = decode(size_limits.read(path, LARGEST)) if path.exists() else ""
    if not _without_comments(text).strip():
        text += "\n{\n}\n" if text.strip() else "{\n}\n"
    return text, _without_comments(text).index("{") + 1


class _Member(NamedTuple):
    start: int
    value_start: int
    end: int


def _members(text: str, opening: int) -> dict[str, _Member]:
    """Find where each member is, in the object whose `{` ends at `opening`."""
    bare = _without_comments(text)
    found: dict[str, _Member] = {}
    end = opening
    while key := _KEY.match(bare, end):
        _, end = json.JSONDecoder().raw_decode(bare, key.end())
        found.setdefault(json.loads(key[1]), _Member(key.start(1), key.end(), end))
    return found


def _with_member(text: str, opening: int, key: str, encoded: str, indent: str) -> str:
    members = _members(text, opening)
    if key in members:
        return text[: members[key].value_start] + encoded + text[members[key].end :]
    comma = "," if members else ""
    return f"{text[:opening]}\n{indent}{json.dumps(key)}: {encoded}{comma}{text[opening:]}"


def _without_member(text: str, member: _Member) -> str:
    """Remove a member, one comma beside it, and its line if nothing else is on that."""
    bare = _without_comments(text)
    before = re.sub(r"\n[ \t]*\Z", "\n", text[: member.start])
    after = text[member.end :]
    bare_before = bare[: member.start].rstrip()
    if bare[member.end :].lstrip().startswith(","):
        comma = bare.index(",", member.end)
        after = text[member.end : comma] + text[comma + 1 :]
    elif bare_before.endswith(","):
        before = before[: len(bare_before) - 1] + before[len(bare_before) :]
    if before.endswith("\n"):
        after = re.sub(r"\A[ \t]*+,?[ \t]*\n", "", after)
    return before + after


def _save(path: Path, text: str, mode: int = 0o600) -> None:
    _parsed(text, path)  # or the file could never be read again
    real = path.resolve()  # it may be a link into the user's dotfiles
    real.parent.mkdir(parents=True, exist_ok=True)
    files.replace(real, text.encode(), real.stat().st_mode & 0o777 if real.exists() else mode)


def _without_comments(text: str) -> str:
    """Replace comments and trailing commas with spaces, so that every position stays as in the file."""
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or _blank(match[0]), text)
    return text


def _blank(text: str) -> str:
    return "\n".join(" " * len(line) for line in text.split("\n"))


class Mismatch(UsageError):
    """A value in a file does not have the shape that it should."""

    def __init__(self, source: str, problem: str, keys: list[str]) -> None:
        super().__init__(f"{source}: {problem}")
        self.problem = problem
        self.keys = keys
        """The path to the key at fault, outermost first."""


def convert(value: Any, kind: type[T], source: str) -> T:
    """Return `value` as a `kind`. Raises `Mismatch`, which names `source` and the key at fault."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
    place = re.search(r" - at `(.*?)`", problem)
    keys = re.findall(r"[A-Za-z_][\w-]*", place[1]) if place else []
    hint = ""
    if unknown := re.search(r"unknown field `(.*?)`", problem):
        keys.append(unknown[1])
        hint = suggest(unknown[1], _keys(msgspec.json.schema(kind)))
    elif problem.startswith("Invalid enum value") and keys:
        choices = _choices(msgspec.json.schema(kind), keys[-1])
        hint = f" Write one of these: {', '.join(choices)}." if choices else ""
    problem = problem.replace("Object contains unknown field", "unknown key")
    raise Mismatch(source, f"{problem}.{hint}", keys) from None


def _keys(schema: dict[str, Any]) -> list[str]:
    return [key for shape in schema.get("$defs", {}).values() for key in shape.get("properties", ())]


def _choices(schema: dict[str, Any], key: str) -> list[str]:
    """Return the values that a key may have, if the schema lists them."""
    fields = (shape.get("properties", {}).get(key, {}) for shape in schema.get("$defs", {}).values())
    forms = (form for field in fields for form in field.get("anyOf", [field]))
    values = (value for form in forms for value in form.get("items", form).get("enum", ()))
    return [value for value in dict.fromkeys(values) if isinstance(value, str)]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"the key {key!r} appears twice; keep one")
        found[key] = value
    return found
