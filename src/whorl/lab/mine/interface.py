"""What hidden tests take for granted and nobody could guess: new names, new parameters and exact texts."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from whorl.lab.mine import python_code
from whorl.lab.mine.patches import Edit, Patch
from whorl.lab.mine.python_code import Definition

_DEFINED = re.compile(
    r"\b(?:function\*?|class|def|fn|func(?: \([^)]*\))?|const|let|var|type|struct|enum|interface|trait)"
    r" +(\w+)|\bexports\.(\w+) *=|^(?:[\w<>\[\]*]+ +)*\*?(\w+) *\([^;]*\{$"
)
"""A definition in a language other than Python."""
_QUOTED = re.compile(r""""([^"\n]*)"|'([^'\n]*)'""")
_EXPECTED_ERROR = re.compile(r"(?i:raises|warns|throws?)\w*\(\s*(?:\w+\.)*([A-Z]\w+)|\b([A-Z]\w+Warning)\b")
_DETAIL = re.compile(r"_\w+=.*|\w+=[A-Z]\w*\.[a-z_]\w*")
_SHORTEST_TEXT = 4
_SHORTEST_PART = 7


@dataclass(frozen=True)
class Name:
    """Something that the tests use, and that the commit adds or describes anew."""

    spelling: str
    """With its parameters, if they are known."""
    file: str
    is_new: bool = True
    prose: tuple[str, ...] = ()
    """What the commit adds to its documentation."""


def names(patch: Patch) -> list[Name]:
    used: dict[str, str] = {}
    shown: set[str] = set()
    for edit in _python(patch.test_edits):
        used |= {name: path or used.get(name, "") for name, path in python_code.uses(edit.new).items()}
        shown |= python_code.uses(edit.old).keys()
    found = [name for edit in _python(patch.code_edits) for name in _python_names(edit, used, shown)]
    found += _other_names(patch)
    return list({name.spelling: name for name in found}.values())


def errors(patch: Patch) -> list[str]:
    """Return the exceptions and warnings that the new lines of the tests expect."""
    lines = (line for edit in patch.test_edits for line in edit.added_lines())
    found = {"".join(groups) for line in lines for groups in _EXPECTED_ERROR.findall(line)}
    return sorted(found - {"Exception", "Error"})


def texts(patch: Patch) -> list[str]:
    """Return the strings that are new in the tests and match a new one in the code, such as a message."""
    in_code = [text for edit in patch.code_edits for text in _new_strings(edit)]
    in_tests = dict.fromkeys(text for edit in patch.test_edits for text in _new_strings(edit))
    return [text for text in in_tests if any(_matches(text, other) for other in in_code)]


def own_tests(patch: Patch, failing: tuple[str, ...]) -> list[str]:
    """Return the tests that the commit writes, among those that fail before it, without their cases.

    A file that cannot be imported makes all its tests fail, though the commit is not about them.
    """
    written = set()
    for edit in _python(patch.test_edits):
        old, new = python_code.definitions(edit.old), python_code.definitions(edit.new)
        written |= {name for name in new if name not in old or new[name].body != old[name].body}
    tests = list(dict.fromkeys(name.partition("[")[0] for name in failing))
    dotted = {name: name.replace("::", ".") for name in tests}
    own = set()
    for name in written:
        inherited = [test for test in tests if dotted[test].endswith(f".{name.rpartition('.')[2]}")]
        own |= {test for test in inherited if dotted[test].endswith(f".{name}")} or set(inherited)
    return [name for name in tests if name in own] or tests


def _python(edits: list[Edit]) -> list[Edit]:
    return [edit for edit in edits if edit.name.endswith(".py")]


def _python_names(edit: Edit, used: dict[str, str], shown: set[str]) -> Iterator[Name]:
    """Yield the names in a file that the tests use. `shown` are those that they used before too."""
    old, new = python_code.definitions(edit.old), python_code.definitions(edit.new)
    known = shown | {name.rpartition(".")[2] for name in old}
    attributes = []
    for name, now in new.items():
        owner, is_member, word = name.rpartition(".")
        before = old.get(name)
        if word not in used or word in ("__init__", "__new__"):
            continue
        if is_member and owner not in used:  # where it lives is the agent's to choose
            attributes.append(word)
            continue
        prose = tuple(each for each in now.prose if before is None or each not in before.prose)
        if before is None or prose or not _parameter_names(now) <= _parameter_names(before):
            known.add(word)
            spelling = name if is_member else used[word] or name
            yield Name(spelling + _signature(now), edit.name, before is None, prose)
    yield from (Name(f".{word}", edit.name) for word in attributes if word not in known)


def _parameter_names(definition: Definition) -> set[str]:
    return {parameter.partition("=")[0] for parameter in definition.parameters or ()}


def _signature(definition: Definition) -> str:
    """Return the parameters, without the private ones and those that only bind a class's method."""
    if definition.parameters is None:
        return ""
    return f"({', '.join(each for each in definition.parameters if not _DETAIL.fullmatch(each))})"


def _other_names(patch: Patch) -> Iterator[Name]:
    used = set(re.findall(r"\w+", "\n".join(edit.new for edit in patch.test_edits)))
    for edit in patch.code_edits:
        if not edit.name.endswith((".py", ".pyi")):
            had = set(re.findall(r"\w+", edit.old))
            lines = edit.added_lines()
            defined = ("".join(groups) for line in lines for groups in _DEFINED.findall(line))
            wanted = used - had - {"if", "for", "while", "switch", "catch"}
            yield from (Name(word, edit.name) for word in defined if word in wanted and len(word) > 1)


def _new_strings(edit: Edit) -> list[str]:
    """Return the strings that a file has more often than before."""

    def strings(text: str) -> Counter[str]:
        if edit.name.endswith((".py", ".pyi")):
            return Counter(python_code.strings(text))
        return Counter("".join(groups) for groups in _QUOTED.findall(text))

    return [text for text in strings(edit.new) - strings(edit.old) if len(text.strip()) >= _SHORTEST_TEXT]


def _matches(in_test: str, in_code: str) -> bool:
    """Tell whether a test's string, which may be a pattern, is one of the code's or shares a long part."""
    parts = re.split(r"\.[*+]\??", in_test.replace("\\", "").strip("^$"))
    is_part = any(len(part) >= _SHORTEST_PART and part in in_code for part in parts)
    return in_test == in_code or is_part or (len(in_code) >= _SHORTEST_PART and in_code in in_test)
