"""Separating the tests in a Rust source file from the code beside them."""

import re
from typing import NamedTuple

_COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bb?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'""", re.DOTALL
)
_ATTRIBUTE = r"#\[(?:[^\[\]]|\[[^\[\]]*\])*\]\s*"
_ITEM = re.compile(
    rf"(?P<attributes>(?:{_ATTRIBUTE})+)(?:pub(?:\([^)]*\))?\s+)?(?:async\s+)?(?P<kind>mod|fn)\b"
    r"|(?P<macro>macro_rules!\s*(?:assert\w*|panic)\b)"
    r"|(?P<switch>#!\[cfg\([^\]]*\btest\b[^\]]*\])"
)
_BRACE = re.compile(r"(?:\bmod\s+(?P<module>\w+)\s*)?\{|\}")
_TEST_MODULE = re.compile(r"cfg\s*\(\s*(all\s*\(\s*)?test\b")
_TEST_FUNCTION = re.compile(r"#\[\s*(\w+::)*(test|rstest)\b")


class _Test(NamedTuple):
    """An item that is a test, or could switch tests off."""

    modules: tuple[str, ...]
    """The names of those that it is in."""
    text: str


def with_original_tests(original: str, current: str) -> str:
    """Return the current code, with the original's tests in place of its own."""
    _, old_tests = _split(original)
    code, new_tests = _split(current)
    if old_tests == new_tests:
        return current
    for test in old_tests:
        start, end = _body(code, test.modules)
        place = start if test.text.startswith("#!") else end
        code = f"{code[:place]}\n{test.text}\n{code[place:]}"
    return code


def has_tests(text: str) -> bool:
    return bool(_split(text)[1])


def declared_modules(text: str) -> set[str]:
    """Return the modules that a file brings in from other files."""
    return set(re.findall(r"\bmod\s+(\w+)\s*;", _blanked(text)))


def _split(text: str) -> tuple[str, list[_Test]]:
    """Return the code without its tests, and the tests."""
    blanked = _blanked(text)
    code = []
    tests = []
    position = 0
    for item in _ITEM.finditer(blanked):
        start = item.start()
        if start < position or not _is_for_tests(item):
            continue
        modules = _open_blocks(blanked, start)
        if "" in modules:  # it is in a function or a macro
            continue
        code.append(text[position:start])
        position = item.end() if item["switch"] else _end_of_item(blanked, item.end())
        tests.append(_Test(modules, text[start:position]))
    return "".join(code) + text[position:], tests


def _blanked(text: str) -> str:
    """Return the text with spaces in place of its comments and literals."""
    return _COMMENT_OR_LITERAL.sub(lambda found: " " * len(found.group()), text)


def _open_blocks(blanked: str, position: int) -> tuple[str, ...]:
    """Return the blocks that are open at a position: a module's name, or an empty text for any other."""
    blocks: list[str] = []
    for brace in _BRACE.finditer(blanked, 0, position):
        if brace.group() != "}":
            blocks.append(brace["module"] or "")
        elif blocks:
            blocks.pop()
    return tuple(blocks)


def _body(code: str, modules: tuple[str, ...]) -> tuple[int, int]:
    """Return where the inside of a module starts and ends, or that of the file if it has no such module."""
    blanked = _blanked(code)
    for brace in _BRACE.finditer(blanked):
        if modules and brace["module"] == modules[-1] and _open_blocks(blanked, brace.end()) == modules:
            return brace.end(), _end_of_item(blanked, brace.start()) - 1
    return 0, len(code)


def _is_for_tests(item: re.Match[str]) -> bool:
    if item["kind"] is None:
        return True
    pattern = _TEST_MODULE if item["kind"] == "mod" else _TEST_FUNCTION
    return bool(pattern.search(item["attributes"]))


def _end_of_item(blanked: str, start: int) -> int:
    depth = 0
    for mark in re.compile(r"[{};]").finditer(blanked, start):
        depth += {"{": 1, "}": -1, ";": 0}[mark.group()]
        if depth == 0:
            return mark.end()
    return len(blanked)
