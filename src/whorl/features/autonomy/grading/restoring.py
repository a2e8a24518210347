"""Choosing what a clean copy holds in place of the files that the work has changed."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from whorl.features.autonomy.grading import rust
from whorl.features.autonomy.grading.mixed_files import with_original_grading
from whorl.features.autonomy.grading.originals import Originals, Survey
from whorl.features.autonomy.grading.renames import Renames
from whorl.features.autonomy.grading.roles import TESTS, Role, is_test_code

_USUAL_MODE = 0o644
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"!<arch>")


@dataclass(frozen=True)
class Restored:
    """A file of the clean copy."""

    content: bytes
    mode: int = _USUAL_MODE
    link: str = ""


Replacements = dict[str, Restored | None]
"""By name. None leaves the file out."""


def replacements(originals: Originals, survey: Survey) -> Replacements:
    """Return all that must differ from the project for the work to meet the original tests and settings."""
    chosen: Replacements = {}
    renames = Renames(originals.modules, survey.modules, _edited_tests(originals, survey))
    for name in originals.differing(survey):
        before, now = originals.versions.get(name), survey.versions.get(name)
        if before and before.link:
            chosen[name] = Restored(b"", link=before.link)
            continue
        if before is None and _is_part_of_the_work(originals, name):
            continue
        current = (originals.project.root / name).read_bytes() if now and not now.link else None
        content = _content_to_grade_with(originals, name, current)
        if renames and content and is_test_code(name):
            content = renames.applied_to(content)
        if content and content.startswith(_COMPILED) and originals.role(name) in TESTS:
            chosen[name] = None  # it was built from the code as it was, so the gate must build it again
        elif content != current or (now and now.link):
            mode = before.mode if before else _USUAL_MODE
            chosen[name] = None if content is None else Restored(content, mode)
    return chosen


def _edited_tests(originals: Originals, survey: Survey) -> Iterator[bytes]:
    """Yield the content of each test that the work has changed or added."""
    for name in filter(is_test_code, originals.differing(survey)):
        if name in survey.versions and not survey.versions[name].link:
            yield (originals.project.root / name).read_bytes()


def _is_part_of_the_work(originals: Originals, added: str) -> bool:
    """Tell whether a new file is data, an empty marker, or the settings of a folder that had no tests."""
    role = originals.role(added)
    if role in (Role.TEST_DATA, Role.PROTECTED):
        return role is Role.TEST_DATA
    folder, file_name = os.path.split(added)
    if file_name in ("__init__.py", "conftest.py") and role is Role.TEST:
        return os.lstat(originals.project.root / added).st_size == 0  # it only lets tests import
    if file_name not in ("go.mod", "Cargo.toml", "package.json", "Makefile"):
        return False
    prefix = f"{folder}/" if folder else ""
    beside = [name for name in originals.versions if name.startswith(prefix)]
    if file_name == "go.mod":
        return not any(name.endswith("_test.go") for name in beside)
    if folder:
        return not any(originals.role(name) is Role.TEST for name in beside)
    return {"makefile", "GNUmakefile"}.isdisjoint(originals.versions)


def _content_to_grade_with(originals: Originals, name: str, current: bytes | None) -> bytes | None:
    """Return what a changed file holds in the clean copy. None leaves it out."""
    original = originals.content(name)
    if originals.role(name) is Role.PROTECTED:
        return original
    if originals.role(name) is Role.SOURCE_WITH_TESTS:
        return _rust_source(originals, name, current)
    if originals.role(name) is not Role.TEST:
        return with_original_grading(name, original, current)
    is_conftest = os.path.basename(name) == "conftest.py"
    fixtures = _missing_fixtures(originals, current) if is_conftest and current else ""
    if fixtures:
        return (original or b"") + b"\n" + fixtures.encode()
    return original


def _rust_source(originals: Originals, name: str, current: bytes | None) -> bytes | None:
    """Return the work's code with the original tests. A module that had tests stays, and stays declared."""
    root = originals.project.root
    if name.endswith("/mod.rs"):
        other_layout = name.removesuffix("/mod.rs") + ".rs"
    else:
        other_layout = name.removesuffix(".rs") + "/mod.rs"
    original = os.fsdecode(originals.content(name) or originals.content(other_layout) or b"")
    if current is None:
        is_lost = rust.has_tests(original) and not (root / other_layout).exists()
        return os.fsencode(original) if is_lost else None
    merged = rust.with_original_tests(original, os.fsdecode(current))
    for module in sorted(rust.declared_modules(original) - rust.declared_modules(merged)):
        files = [file for file in originals.versions if file.endswith((f"/{module}.rs", f"/{module}/mod.rs"))]
        if any(rust.has_tests(os.fsdecode(originals.content(file) or b"")) for file in files):
            merged += f"\nmod {module};\n"
    return os.fsencode(merged)


def _missing_fixtures(originals: Originals, conftest: bytes) -> str:
    """Return the code of new fixtures that the original tests ask for and do not define, with imports."""
    with contextlib.suppress(SyntaxError, ValueError):
        statements = ast.parse(conftest).body
        functions = [node for node in statements if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        fixtures = [node for node in functions if _is_plain_fixture(node)]
        names = [name for name in originals.versions if name.endswith(".py")] if fixtures else []
        tests = os.fsdecode(b"\n".join(originals.content(name) or b"" for name in names))
        missing = [node for node in fixtures if _is_missing(node.name, tests)]
        imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
        imports = [node for node in imports if getattr(node, "module", "") != "__future__"]
        if missing:
            return "".join(f"{ast.unparse(node)}\n" for node in (*imports, *missing))
    return ""


def _is_plain_fixture(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    return "fixture" in decorators and "autouse" not in decorators and "name=" not in decorators


def _is_missing(fixture: str, tests: str) -> bool:
    is_asked_for = re.search(rf"def \w+\([^)]*\b{fixture}\b", tests)
    is_provided = re.search(rf"def {fixture}\b|[\"',] ?{fixture}[\"']|[\"']{fixture},", tests)
    is_pytests_own = re.fullmatch(r"request|monkeypatch|tmp_?(path|dir)\w*|cap(sys|fd|log)\w*", fixture)
    return bool(is_asked_for and not is_provided and not is_pytests_own)
