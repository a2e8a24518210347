"""Reading a gate's command for the files that it runs, as opposed to those that it only reads."""

import contextlib
import glob
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template

_SHELL = re.compile(r"(ba|z|da|k|fi)?sh")
_INTERPRETER = re.compile(
    rf"{_SHELL.pattern}|python[\d.]*|pypy3?|node|deno|bun|tsx|ruby|perl|php|lua|Rscript|source|\."
)
_TEST_RUNNER = re.compile(r"py\.?test|unittest|bats|jest|vitest|mocha|rspec")
_WRAPPER = re.compile(
    r"env|time|timeout|nice|nohup|exec|command|xvfb-run|uvx?|poetry|pipenv|pdm|hatch|pixi|conda|(micro)?mamba"
    r"|coverage|np[mx]|pnpm|yarn|bundle|run|[!{]|if|then|elif|else|while|until|do|-.*|\w+=.*|[\d.]+[smh]?"
)
_TAKES_A_VALUE = re.compile(r"-[sunp]|--(signal|unset|name|with|from|python|project|package|extra|group)")
_RUNS_NO_FILE = {"-c", "-e", "--check"}
_REPORTS = (".xml", ".html", ".json", ".log", ".txt")
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")


def scripts(command: str, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    """Return the existing files that a command line runs, or gives to a test runner."""
    found = [path for words, folder in steps(command, cwd, env) for path in _files_run_by(words, folder, env)]
    return [Path(os.path.abspath(path)) for path in found if os.path.isfile(path)]


def steps(command: str, cwd: Path, env: Mapping[str, str]) -> Iterator[tuple[list[str], Path]]:
    """Yield the words of each simple command in a command line, with the folder in which it runs."""
    command = re.sub(r"\$\(pwd\)|`pwd`", "${PWD}", command)
    for inner in _SUBSTITUTION.findall(command):
        yield from steps("".join(inner), cwd, env)
    folders = [cwd]  # one for each open subshell
    for words, separator in _simple_commands(_SUBSTITUTION.sub("_", command)):
        words = [_expanded(word, {**env, "PWD": str(folders[-1])}) for word in words]
        unwrapped = _without_wrappers(words)
        if unwrapped[:1] == ["cd"]:
            folders[-1] /= unwrapped[-1]
        elif words:
            yield words, folders[-1]
        for mark in separator:
            if mark == "(":
                folders.append(folders[-1])
            elif mark == ")":
                folders = folders[:-1] or [cwd]


def _files_run_by(command: list[str], cwd: Path, env: Mapping[str, str]) -> list[Path]:
    """Return the paths that one simple command runs, whether or not they exist."""
    words = _without_wrappers(command)
    if not words:
        return []
    program = os.path.basename(words[0])
    rest = words[1:]
    if _TEST_RUNNER.fullmatch(program):
        return _files_given_to_runner(rest, cwd)
    if program in ("make", "awk"):
        return [cwd / name for option, name in itertools.pairwise(rest) if option == "-f"]
    if not _INTERPRETER.fullmatch(program):
        is_wrapped = words is not command
        is_file = "/" in words[0] or (is_wrapped and program.endswith(".py"))  # as after `uv run`
        return [cwd / words[0]] if is_file and _is_script(cwd / words[0]) else []
    for place, word in enumerate(rest, 1):
        if os.path.isfile(cwd / word):
            return [cwd / word]
        if _SHELL.fullmatch(program):
            if re.fullmatch(r"-[a-z]*c", word):
                return scripts(" ".join(rest[place : place + 1]), cwd, env)
        elif word == "-m":
            return _files_run_by(rest[place:], cwd, env)
        elif word in _RUNS_NO_FILE:
            break
    return []


def _files_given_to_runner(arguments: list[str], cwd: Path) -> list[Path]:
    paths = []
    for argument in arguments:
        if not argument.endswith(_REPORTS):
            pattern = argument.partition("::")[0]
            names = sorted(glob.glob(pattern, root_dir=cwd)) or [pattern]
            paths += [cwd / name for name in names]
    return paths


def _without_wrappers(words: list[str]) -> list[str]:
    """Drop the words before the real program, such as `timeout 60` and `uv run`."""
    while words and _WRAPPER.fullmatch(re.sub(r".*\bbin/(?!run$)", "", words[0])):
        has_value = _TAKES_A_VALUE.fullmatch(words[0]) and not _INTERPRETER.fullmatch("".join(words[1:2]))
        words = words[2 if has_value else 1 :]
    return words


def _expanded(word: str, env: Mapping[str, str]) -> str:
    """Expand a word's leading `~` and its variables."""
    return Template(re.sub(r"^~(?=/|$)", "${HOME}", word)).safe_substitute(env)


def _simple_commands(command: str) -> Iterator[tuple[list[str], str]]:
    """Yield the words of each command, without redirections, and the punctuation that follows it."""
    lexer = shlex.shlex(command.replace("\\\n", "").replace("\n", "\n; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words: list[str] = []
    with contextlib.suppress(ValueError):
        for word in lexer:
            if word and not word.strip(";&|()"):
                yield words, word
                words = []
            elif ">" in word and not word.strip("<>&"):
                next(lexer, None)
            elif word != "<":
                words.append(word)
    yield words, ""


def _is_script(path: Path) -> bool:
    """Tell whether a file is text. A binary is more likely the work itself, or a tool."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return b"\0" not in file.read(512)
    return False
