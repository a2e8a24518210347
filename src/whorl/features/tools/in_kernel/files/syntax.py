"""Finding the syntax errors that a change has brought into a file."""

import ast
import json
import re
import sys
import warnings
from collections import Counter
from pathlib import PurePath
from typing import NamedTuple

from whorl.features.tools.in_kernel.files.answers import shortened

_LONGEST_TEXT = 1 << 20
_MOST_SHOWN = 3
_SUFFIXES = {
    "bash": ".sh .bash",
    "c": ".c",
    "cpp": ".h .cc .cpp .cxx .hh .hpp",
    "csharp": ".cs",
    "css": ".css",
    "elixir": ".ex .exs",
    "go": ".go",
    "java": ".java",
    "javascript": ".js .jsx .mjs .cjs",
    "json": ".jsonc",
    "kotlin": ".kt .kts",
    "lua": ".lua",
    "php": ".php",
    "ruby": ".rb",
    "rust": ".rs",
    "scala": ".scala",
    "swift": ".swift",
    "tsx": ".tsx",
    "typescript": ".ts .mts .cts",
}
_GRAMMARS = {suffix: grammar for grammar, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_JSON_WITH_COMMENTS = re.compile(r"([tj]sconfig[^/]*|\.vscode/[^/]*|devcontainer|\.eslintrc)\.json$")


class Problem(NamedTuple):
    line: int
    message: str


def new_errors(name: str, old: str, new: str) -> list[str]:
    """Describe the syntax errors that the new text has and the old one did not."""
    if max(len(old), len(new)) > _LONGEST_TEXT or old == new:
        return []
    problems = _problems(name, new)
    if not problems:
        return []
    old_lines, lines = old.split("\n"), new.split("\n")
    known = Counter(_identity(problem, old_lines) for problem in _problems(name, old))
    described = []
    for problem in problems:
        identity = _identity(problem, lines)
        known[identity] -= 1
        if known[identity] < 0:
            source = shortened(_line(problem, lines), 200)
            described.append(f"New syntax error in {name}, line {problem.line}: {problem.message}\n{source}")
    return described[:_MOST_SHOWN]


def _identity(problem: Problem, lines: list[str]) -> tuple[str, str]:
    """Return what stays the same about an error when lines above it come or go."""
    return re.sub(r"\d+", "", problem.message), _line(problem, lines).strip()


def _line(problem: Problem, lines: list[str]) -> str:
    return lines[min(problem.line, len(lines)) - 1]


def _problems(name: str, text: str) -> list[Problem]:
    suffix = ".jsonc" if _JSON_WITH_COMMENTS.search(name) else PurePath(name).suffix.lower()
    try:
        if not text.strip():
            return []
        if suffix in _GRAMMARS:
            return _by_grammar(_GRAMMARS[suffix], text)
        return _PARSERS[suffix](text) if suffix in _PARSERS else []
    except (ValueError, RecursionError, MemoryError):  # a parser's own limits say nothing about the file
        return []


def _python(text: str) -> list[Problem]:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except SyntaxError as error:
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        return [Problem(error.lineno or 1, f"{error.msg} (for Python {version})")]
    return []


def _json(text: str) -> list[Problem]:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return [Problem(error.lineno, error.msg)]
    return []


def _toml(text: str) -> list[Problem]:
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        return [Problem(int(line[1]) if line else text.count("\n") + 1, str(error))]
    return []


def _yaml(text: str) -> list[Problem]:
    import yaml

    try:
        list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        return [Problem(error.problem_mark.line + 1 if error.problem_mark else 1, str(error.problem))]
    except yaml.YAMLError as error:
        return [Problem(1, str(error))]
    return []


def _by_grammar(grammar: str, text: str) -> list[Problem]:
    from ast_grep_py import SgRoot

    root = SgRoot(text, grammar).root()
    problems = [
        Problem(node.range().start.line + 1, "this does not parse") for node in root.find_all(kind="ERROR")
    ]
    # The parser mends some errors by adding a token that has no text.
    for node in root.find_all(regex="^$"):
        if not node.is_named() or node.kind().endswith("identifier"):
            problems.append(Problem(node.range().start.line + 1, f"{node.kind()!r} is missing"))
    return sorted(set(problems))


_PARSERS = {
    ".py": _python,
    ".pyi": _python,
    ".json": _json,
    ".ipynb": _json,
    ".toml": _toml,
    ".yaml": _yaml,
    ".yml": _yaml,
}
