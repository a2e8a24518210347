"""Finding the work among the files that are named like a test or a check, such as `validate_email.py`."""

import re
from collections.abc import Collection
from pathlib import PurePath

from whorl.lab.tasks.grading import rewards

_FILE_NAME = re.compile(r"(?<![\w.-])\w[\w-]*\.[a-z]{1,5}(?![\w-])")
_PROGRAMS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb")
_TESTS_SOMETHING = re.compile(r"assert|\btest_|\b(?:pytest|unittest|expect|describe)\b|node:test")


def programs_in(instruction: str) -> set[str]:
    """Return the names, without folders, of the programs and modules that an instruction mentions."""
    return {name for name in _FILE_NAME.findall(instruction) if name.endswith(_PROGRAMS)}


def is_the_work(
    name: str, text: str, instruction: str, starting_files: Collection[str], script: str, hidden_code: str
) -> bool:
    """Tell whether a file that the instruction mentions is what the grader tests, and no part of the grader.

    `text` is what it held at the start, `script` is the grader's shell commands, and `hidden_code` is its
    Python. The grader must import the file, give it input, or read its output. A file that could be
    checking another one stays the grader's.
    """
    path = PurePath(name)
    file = rf"(?<![\w.-]){re.escape(path.name)}[\"']?"
    lines = [line for line in script.splitlines() if re.search(file, line) and not re.match(r"\s*#", line)]
    others = [PurePath(each) for each in (*starting_files, *_FILE_NAME.findall(instruction))]
    words = {word for each in others for word in (each.stem, *each.parent.parts)} - {path.stem}
    mentions = "\n".join((text, *lines))
    if _TESTS_SOMETHING.search(mentions.replace(path.stem, "")) or rewards.MENTION.search(text):
        return False
    if not words.isdisjoint(re.findall(r"[\w-]+", mentions)):
        return False
    is_imported = re.search(rf"(?m)^\s*(?:from|import) +{re.escape(path.stem)}\b", hidden_code)
    is_tried = re.compile(rf"{file} +(?!\d*>)[^\s|&;#)]|(?:\$\(|[^|]\|[^|]).*{file}")
    # A command that the instruction gives whole is the agent's own way to check its work.
    untold = [line for line in lines if line.strip(" \t'\"") not in instruction]
    return bool(is_imported or any(map(is_tried.search, untold)))
