"""Reading the JSON files that people write by hand."""

import json
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from whorl import files
from whorl.errors import UsageError, suggest
from whorl.text import decode

T = TypeVar("T")

_STRING = r'"(?:\\.|[^"\\\n])*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")


def read_object(path: Path, newest_version: int = 1) -> dict[str, Any]:
    """The object in a file, which may have comments and trailing commas. No file is an empty object."""
    try:
        text = decode(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if not (text := _strict(text)).strip():
        return {}
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}, column {error.colno}: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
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
    read_object(path)
    text, encoded = decode(path.read_bytes()) if path.exists() else "", json.dumps(value, ensure_ascii=False)
    text += "" if _strict(text).strip() else "\n" * bool(text.strip()) + "{\n}\n"
    strict, decoder = _strict(text), json.JSONDecoder()
    at = opening = strict.index("{") + 1
    while member := re.compile(rf"\s*,?\s*({_STRING})\s*:\s*").match(strict, at):
        at = decoder.raw_decode(strict, member.end())[1]
        if json.loads(member[1]) == key:
            text = text[: member.end()] + encoded + text[at:]
            break
    else:
        text = f"{text[:opening]}\n  {json.dumps(key)}: {encoded}{',' * (at > opening)}{text[opening:]}"
    real = path.resolve()  # it may be a link into the user's dotfiles
    real.parent.mkdir(parents=True, exist_ok=True)
    files.replace(real, text.encode(), real.stat().st_mode & 0o777 if real.exists() else 0o600)


def _strict(text: str) -> str:
    """Comments and last commas are blanked, not removed, so that every place is the same as in the file."""
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
    return text


def convert(value: Any, kind: type[T], source: str) -> T:
    """`value` as a `kind`, or an error that names `source` and the key at fault."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        unknown = re.search(r"unknown field `(.*?)`", problem)
        hint = suggest(unknown[1], _keys(msgspec.json.schema(kind))) if unknown else ""
        problem = problem.replace("Object contains unknown field", "unknown key")
        raise UsageError(f"{source}: {problem}.{hint}") from None


def _keys(schema: dict[str, Any]) -> list[str]:
    return [key for shape in schema.get("$defs", {}).values() for key in shape.get("properties", ())]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"the key {key!r} appears twice; keep one")
        found[key] = value
    return found
