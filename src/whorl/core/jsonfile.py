"""Reading the JSON files that people write by hand."""

import json
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from whorl.core import files, jsondata, size_limits
from whorl.core.errors import UsageError, suggest
from whorl.core.text import decode

T = TypeVar("T")

LARGEST = 256 * size_limits.MIB
# A string or a comment that is left open still matches, or each later opening would be searched from.
_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_COMMENT = re.compile(rf"({_STRING}|/\*(?!.*?\*/).*)|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")


def read_object(path: Path, newest_version: int = 1) -> dict[str, Any]:
    """The object in a file, which may have comments and trailing commas. No file is an empty object."""
    try:
        data = size_limits.read(path, LARGEST)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    return _parsed(decode(data), path, newest_version)


def _parsed(text: str, path: Path, newest_version: int = 1) -> dict[str, Any]:
    if not (text := _strict(text)).strip():
        return {}
    try:
        value = jsondata.strict(text, object_pairs_hook=_without_repeats)
        if "\\u" in text:  # the halves that stand for a path's stray bytes pass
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
    if not (version := re.fullmatch(r"([0-9]{1,9})(\.0+)?", str(written).strip())):
        shown = json.dumps(written)
        raise UsageError(
            f"{path}: the version must be a whole number, such as {newest_version}, not {shown}."
        )
    if int(version[1]) > newest_version:
        raise UsageError(f"{path} has version {version[1]}; this Whorl reads up to {newest_version}.")
    return value


def write_key(path: Path, key: str, value: Any) -> None:
    """Set one key of a file's object, and leave its comments and its layout as they are."""
    text = _editable(path)
    _save(path, _with(text, _strict(text).index("{") + 1, key, json.dumps(value, ensure_ascii=False), "  "))


def write_member(path: Path, section: str, key: str, value: Any, mode: int = 0o600) -> None:
    """As `write_key`, within the object under the key `section`. None removes the key."""
    text = _editable(path)
    if section not in (sections := _members(text, top := _strict(text).index("{") + 1)):
        sections = _members(text := _with(text, top, section, "{\n  }", "  "), top)
    opening, strict = sections[section][1] + 1, _strict(text)
    if value is not None:
        encoded = json.dumps(value, ensure_ascii=False, indent=2).replace("\n", "\n    ")
        return _save(path, _with(text, opening, key, encoded, "    "), mode)
    start, _, end = _members(text, opening)[key]
    before, after = re.sub(r"\n[ \t]*\Z", "\n", text[:start]), text[end:]
    if strict[end:].lstrip().startswith(","):
        after = text[end : (comma := strict.index(",", end))] + text[comma + 1 :]
    elif (kept := strict[:start].rstrip()).endswith(","):
        before = before[: len(kept) - 1] + before[len(kept) :]
    after = re.sub(r"\A[ \t]*+,?[ \t]*\n", "", after) if before.endswith("\n") else after
    return _save(path, before + after, mode)


def _editable(path: Path) -> str:
    read_object(path)
    text = decode(size_limits.read(path, LARGEST)) if path.exists() else ""
    return text + ("" if _strict(text).strip() else "\n" * bool(text.strip()) + "{\n}\n")


def _members(text: str, opening: int) -> dict[str, tuple[int, int, int]]:
    """Of the object whose brace ends at `opening`: where each key starts, and its value starts and ends."""
    strict, decoder, at, found = _strict(text), json.JSONDecoder(), opening, dict[str, tuple[int, int, int]]()
    while member := re.compile(rf"[\s,]*({_STRING})\s*:\s*").match(strict, at):
        at = decoder.raw_decode(strict, member.end())[1]
        found.setdefault(json.loads(member[1]), (member.start(1), member.end(), at))
    return found


def _with(text: str, opening: int, key: str, encoded: str, indent: str) -> str:
    if key in (members := _members(text, opening)):
        return text[: members[key][1]] + encoded + text[members[key][2] :]
    return f"{text[:opening]}\n{indent}{json.dumps(key)}: {encoded}{',' * bool(members)}{text[opening:]}"


def _save(path: Path, text: str, mode: int = 0o600) -> None:
    _parsed(text, path)  # or the file could never be read again
    real = path.resolve()  # it may be a link into the user's dotfiles
    real.parent.mkdir(parents=True, exist_ok=True)
    files.replace(real, text.encode(), real.stat().st_mode & 0o777 if real.exists() else mode)


def _strict(text: str) -> str:
    """Comments and last commas are blanked, not removed, so that every place is the same as in the file."""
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
    problem = problem.replace("Object contains unknown field", "unknown key")
    raise Mismatch(source, f"{problem}.{hint}", keys) from None


def _keys(schema: dict[str, Any]) -> list[str]:
    return [key for shape in schema.get("$defs", {}).values() for key in shape.get("properties", ())]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"the key {key!r} appears twice; keep one")
        found[key] = value
    return found
