"""What the instruction of a mined task tells, and which tests its command runs."""

import pytest

from whorl.lab.mine import instruction, interface
from whorl.lab.mine.leaks import Leaks
from whorl.lab.mine.narrowing import narrowed
from whorl.lab.mine.patches import Edit, Patch

OLD = '''
def chunks(items, n):
    """Cut into lists."""
    return cut(items, n)
'''
NEW = '''
class Helper:
    def __init__(self, depth):
        self.depth = depth
        self.reset_count = 0

def chunks(items, n, strict=False, _cache={}):
    """Cut into lists. With *strict*, all have one length. For example:

    >>> chunks("abcd", 2)
    """
    if n < 0:
        raise ValueError("n must be at least 0")
    return cut(tuple(items), n + offset)

def unused(): ...
'''
TESTS = """
import tools as t

class ChunkTests:
    def test_negative_size(self):
        with pytest.raises(ValueError, match="must be at least"):
            t.chunks("wxyz", -1, strict=True).reset_count

    def test_old(self): ...
"""
OLD_TESTS = "class ChunkTests:\n    def test_old(self): ...\n"
PATCH = Patch({}, {}, [Edit("tests/test_a.py", OLD_TESTS, TESTS)], [Edit("tools/cut.py", OLD, NEW)])


def test_an_instruction_names_what_the_tests_need_and_no_more():
    failing = tuple(f"tests/test_a.py::ChunkTests::test_{name}" for name in ("negative_size[1]", "old"))
    text = instruction.compose("Check n", PATCH, Leaks(PATCH), interface.own_tests(PATCH, failing), "pytest")
    signature = "`tools.chunks(items, n, strict=False)` (changed, in `tools/cut.py`)"
    assert f"- {signature}. With *strict*, all have one length.\n" in text
    assert all(each in text for each in ("`reset_count`", "`'must be at least'`", "`ValueError`"))
    assert "They are about: chunk negative size." in text
    assert not any(each in text for each in ("Helper", "depth", "unused", "abcd", "wxyz", "n < 0", "tuple"))


def test_the_manuals_new_prose_is_told_without_its_code_or_lists():
    old = "Chunks are lists of a given length.\n"
    new = f"{old}A negative length\nis refused at once:\n\n```\nsee how this one runs.\n```\n\n- Fixed a bug in the chunks.\n"
    patch = Patch({}, {}, [], [], [Edit("README.md", old, new)])
    text = instruction.compose("Check n", patch, Leaks(patch), [], "pytest")
    assert "will say this:\n\n> A negative length is refused at once.\n" in text


def test_new_names_are_found_in_other_languages():
    code = Edit("a.js", "", "function inner() {}\nexport function slugify(text) {\n  return inner()\n}")
    patch = Patch({}, {}, [Edit("a.test.js", "", "assert(slugify(text))")], [code])
    assert [name.spelling for name in interface.names(patch)] == ["slugify"]


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        ("Fix #12: Check n (#13)\n\nCloses: https://example.com/a/b/issues/12\nSigned-off-by: A", "Check n"),
        ("Check n\r\n\r\n(cherry picked from commit 0a1b2c3d4e)\r\n", "Check n"),
        ("Refuse it when n < 0 holds", "Refuse it when [...] holds"),
        ("Check n\n\nIt hung. Make a tuple of\nthe items. Add tests for it.", "Check n\n\nIt hung."),
        ("Check n\n\n- It hung\n- Now `if n <\n  0:` raises", "Check n\n\n- It hung"),
        ("Check n\n\n```py\nreturn cut(tuple(items), n + offset)\n```", "Check n"),
        ("Check n\n\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n\nIt hung.", "Check n\n\nIt hung."),
        ("Check n\n\n    >>> chunks('a', -1)\n    []", "Check n\n\n    >>> chunks('a', -1)\n    []"),
    ],
)
def test_a_message_keeps_what_is_wanted_and_loses_how_it_was_done(message, wanted):
    assert instruction.wish(message, Leaks(PATCH)) == wanted


@pytest.mark.parametrize(
    ("message", "is_enough"),
    [
        ("Fix chunks", True),
        ("Refuse negative sizes", True),
        ("Simplify chunks. Fix the wrong exception.", True),
        ("Release v7.0.3.", False),
        ("Apply suggestion from @someone", False),
        ("Improve chunks performance", False),
    ],
)
def test_a_message_must_be_about_behaviour(message, is_enough):
    patch = Patch({}, {}, [], [Edit("a.py", OLD, f"{OLD}x = 1")])
    assert instruction.says_enough(message, patch) == is_enough


GOES_ON = "--continue-on-collection-errors --maxfail=0"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pytest", f"pytest {GOES_ON} 'tests/test a.py' slow/b_test.py"),
        ("A='b c' pytest -q tests/ --cov slow", f"A='b c' pytest -q --cov slow {GOES_ON} 'tests/test a.py'"),
        ("python -m pytest -k 'not x' other", f"python -m pytest -k 'not x' other {GOES_ON}"),
        ("python -m unittest -q", "python -m unittest -q 'tests/test a.py' slow/b_test.py"),
        ("python -m unittest discover", "python -m unittest discover"),
        ("cd tests && pytest", "cd tests && pytest"),
        ("make test", "make test"),
    ],
)
def test_only_the_touched_files_run_where_the_runner_allows(tmp_path, command, expected):
    for name in ("tests", "slow", "other"):
        (tmp_path / name).mkdir()
    assert narrowed(command, ["tests/test a.py", "tests/conftest.py", "slow/b_test.py"], tmp_path) == expected
