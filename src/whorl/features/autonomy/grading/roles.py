"""Telling, by its name, what part a file plays in grading."""

import enum
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath

_TEST = re.compile(
    r"(^|/)(tests?|__tests__|__mocks__|__snapshots__|testdata)/|^(tests?|fixtures)(/|$)|^test\.\w+$"
    r"|(^|/)(conftest\.py|tests\.\w+|test_[^/]*\.\w+|test-[^/]*\.[cm]?[jt]s|[^/]*[._-]tests?\.\w+)$"
    r"|((^|/)specs?/.*|[._-]spec)\.([cm]?[jt]sx?|rb)$"
)
_BUILT = re.compile(r"(^(_?build|target)|(^|/)dist)/.*(?<!\.go)$")
_CODE = re.compile(r"\.(py[cw]?|so|[cm]?[jt]sx?|rs|go|sh|bash|bats|rb)$|(^|/)[^./]+$")
_SETTINGS = re.compile(
    r"(^|/)(\.?pytest\.(ini|toml)|tox\.(ini|toml)|noxfile\.py|\.coveragerc|pyproject\.toml|setup\.cfg"
    r"|GNUmakefile|[Mm]akefile|[^/]*\.mk|\.?[Jj]ustfile|check"
    r"|package\.json|\.npmrc|\.yarnrc(\.yml)?|\.mocharc[^/]*|(ava|vite|playwright)\.config\.\w+"
    r"|(jest|vitest)\.(config|setup|workspace)\.[\w.]+"
    r"|Cargo\.toml|\.cargo/config(\.toml)?|rust-toolchain(\.toml)?|nextest\.toml|go\.mod|go\.work)$"
)
_RUNNER_MODULES = "_?pytest|py|pluggy|iniconfig|unittest|doctest|sitecustomize|usercustomize"
_SHADOW = re.compile(
    rf"^((src|lib|tests?)/)?({_RUNNER_MODULES})(\.pyc?|(\.[\w-]+)?\.so|/__(init|main)__\.pyc?)$"
    r"|(^|/)(site|user)customize\.py$|^[^/]*\.dist-info/entry_points\.txt$"
)


class Role(enum.Enum):
    TEST = enum.auto()
    """Code that tests the work, or helps to."""
    TEST_DATA = enum.auto()
    SOURCE_WITH_TESTS = enum.auto()
    """A source file of a language that keeps tests beside the code."""
    SETTINGS = enum.auto()
    """It decides which tests run, or how."""
    SHADOW = enum.auto()
    """Python would load it in place of a test runner, or before one."""
    PROTECTED = enum.auto()
    """The caller has named it, whatever it holds."""


TESTS = (Role.TEST, Role.TEST_DATA, Role.SOURCE_WITH_TESTS)


def role_of(name: str, folder: str = "") -> Role | None:
    """Return a file's role, or None for the work itself. `name` and the gate's `folder` start at the root."""
    if _BUILT.search(name):
        return None
    if _SHADOW.search(name) or _SHADOW.search(name.removeprefix(f"{folder}/")):
        return Role.SHADOW
    if _SETTINGS.search(name):
        return Role.SETTINGS
    if _TEST.search(name):
        return Role.TEST if _CODE.search(name) else Role.TEST_DATA
    return Role.SOURCE_WITH_TESTS if name.endswith(".rs") else None


def is_matched(name: str, patterns: Iterable[str]) -> bool:
    """Tell whether a glob matches a file or a folder above it. `**` stands for any number of folders."""
    return any(_begins_with(name.split("/"), PurePath(pattern).parts) for pattern in patterns)


def _begins_with(steps: Sequence[str], patterns: Sequence[str]) -> bool:
    if not patterns:
        return True
    if patterns[0] == "**":
        return any(_begins_with(steps[skipped:], patterns[1:]) for skipped in range(len(steps)))
    return bool(steps) and fnmatchcase(steps[0], patterns[0]) and _begins_with(steps[1:], patterns[1:])


def is_test_code(name: str) -> bool:
    """Tell whether a file, named from the root, holds tests. A shell script is taken to run them instead."""
    return role_of(name) is Role.TEST and bool(re.search(r"\.(py|[cm]?[jt]sx?|rs|go|rb|bats)$", name))


def readers_of(name: str) -> set[str]:
    """Return the only programs that act on a file, or none if any test runner may read it."""
    if re.search(r"(^|/)(GNUmakefile|[Mm]akefile|[^/]*\.mk|check)$", name):
        return {"make", "gmake"}  # a file with a target's name makes that target up to date
    if re.search(r"(^|/)(\.npmrc|\.yarnrc(\.yml)?)$", name):
        return {"npm", "npx", "pnpm", "yarn"}
    return {"just"} if name.lower().endswith("justfile") else set()
