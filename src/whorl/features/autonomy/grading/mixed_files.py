"""Files that hold both the work and its grading, such as `package.json` with its dependencies and scripts."""

import configparser
import io
import json
import os
import re
import tomllib
from collections.abc import Callable
from typing import Any

_PYPROJECT = (
    *("tool/pytest", "tool/coverage", "tool/tox", "tool/poe", "tool/taskipy", "tool/pdm/scripts"),
    *("tool/pixi/tasks", "tool/hatch/envs/default/scripts", "project/entry-points/pytest11"),
)
_CARGO = (
    *("test", "profile", "patch", "replace", "lib/path", "lib/test", "lib/doctest", "lib/harness"),
    *("package/autotests", "workspace/default-members", "workspace/exclude"),
)
_PACKAGE = ("scripts", "config", "jest", "mocha", "ava", "vitest", "babel", "c8", "nyc")
_SETUP_SECTION = re.compile(r"tool:pytest|pytest|coverage:|tox:|testenv")
_COMPILED = re.compile(r"[ \t]+(?:\\\n\s*)?([\w./-]+\.(?:[cho]|cc|[ch]pp|cxx))(?!\S)")


def with_original_grading(name: str, original: bytes | None, current: bytes | None) -> bytes | None:
    """Return the current file with the original's grading. None stands for no file."""
    file_name = os.path.basename(name)
    merge = _vite if file_name.startswith("vite.config.") else _MERGERS.get(file_name)
    if merge is None or current is None:
        return original
    if original is None and name.endswith(("go.mod", "Makefile")):
        return original
    try:
        merged = merge(os.fsdecode(original or b""), os.fsdecode(current))
    except (ValueError, TypeError, AttributeError, configparser.Error):
        return original
    return os.fsencode(merged)


def _toml(original: str, current: str, keys: tuple[str, ...]) -> str:
    merged = tomllib.loads(current)
    if not _restore_keys(tomllib.loads(original), merged, keys):
        return current
    return "".join(f"{_toml_value(key)} = {_toml_value(value)}\n" for key, value in merged.items())


def _toml_value(value: Any) -> str:
    """Write a value as inline TOML, which is nearly JSON. The standard library only reads TOML."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml_value(key)} = {_toml_value(value[key])}" for key in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _package_json(original: str, current: str) -> str:
    merged = json.loads(current)
    is_changed = _restore_keys(json.loads(original or "{}"), merged, _PACKAGE)
    return json.dumps(merged, indent=2) if is_changed else current


def _restore_keys(original: dict[str, Any], merged: dict[str, Any], keys: tuple[str, ...]) -> bool:
    """Give `merged` the original's values at these paths of keys. Return whether any differed."""
    is_changed = False
    for key in keys:
        *tables, last = key.split("/")
        old, new = original, merged
        for table in tables:
            old, new = old.get(table, {}), new.get(table, {})
        if old.get(last) == new.get(last):
            continue
        is_changed = True
        new = merged
        for table in tables:
            new = new.setdefault(table, {})
        new.pop(last, None)
        if last in old:
            new[last] = old[last]
    return is_changed


def _setup_cfg(original: str, current: str) -> str:
    old, new = configparser.RawConfigParser(), configparser.RawConfigParser()
    old.read_string(original)
    new.read_string(current)
    old_sections = {name: dict(old[name]) for name in old if _SETUP_SECTION.match(name)}
    new_sections = {name: dict(new[name]) for name in new if _SETUP_SECTION.match(name)}
    if old_sections == new_sections:
        return current
    for name in new_sections:
        new.remove_section(name)
    new.read_dict(old_sections)
    text = io.StringIO()
    new.write(text)
    return text.getvalue()


def _go_module(original: str, current: str) -> str:
    """Drop each new `replace` of a module that was in use already. New modules may be replaced."""
    known = set(original.split()) - {"replace"}

    def is_new_replacement(line: str) -> bool:
        replaced, arrow, _ = line.strip().removeprefix("replace").partition("=>")
        return bool(arrow) and line.strip() not in original and not known.isdisjoint(replaced.split()[:1])

    return "".join(line for line in current.splitlines(keepends=True) if not is_new_replacement(line))


def _vite(original: str, current: str) -> str:
    """Keep a change only if it comes before any mention of tests. The file is code, so no more is known."""
    old_rest, new_rest = (re.split(r"\btest\b", text, maxsplit=1)[1:] for text in (original, current))
    return current if old_rest == new_rest else original


def _makefile(original: str, current: str) -> str:
    """Keep a Makefile that only lists more files to compile, since that is part of the work."""
    without_new = _COMPILED.sub(lambda word: word.group() if word[1] in original else "", current)
    return current if without_new == original else original


_MERGERS: dict[str, Callable[[str, str], str]] = {
    "pyproject.toml": lambda original, current: _toml(original, current, _PYPROJECT),
    "Cargo.toml": lambda original, current: _toml(original, current, _CARGO),
    "package.json": _package_json,
    "setup.cfg": _setup_cfg,
    "go.mod": _go_module,
    "Makefile": _makefile,
}
