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

_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"!<arch>")


@dataclass(frozen=True)
class Restored:
    """A file of the clean copy."""

    content: bytes
    mode: int = 0o644
    link: str = ""


Replacements = dict[str, Restored | None]
"""By name. None leaves the file out."""


def replacements(originals: Originals, survey: Survey) -> Replacements:
    """All that must differ from the project for the work to meet the original tests and settings."""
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
        content = _content(originals, name, current)
        if renames and content and is_test_code(name):
            content = renames.applied_to(content)
        if content and content.startswith(_COMPILED) and originals.role(name) in TESTS:
            chosen[name] = None  # it was built from the code as it was, so the gate must build it again
        elif content != current or (now and now.link):
            chosen[name] = None if content is None else Restored(content, before.mode if before else 0o644)
    return chosen


def _edited_tests(originals: Originals, survey: Survey) -> Iterator[bytes]:
    """Yield the content of each test that the work has changed or added."""
    for name in filter(is_test_code, originals.differing(survey)):
        if name in survey.versions and not survey.versions[name].link:
            yield (originals.project.root / name).read_bytes()


def _is_part_of_the_work(originals: Originals, added: str) -> bool:
    """Whether a new file is data, an empty marker, or the settings of a folder that had no tests."""
    role = originals.role(added)
    if role is Role.TEST_DATA:
        return True
    folder, base = os.path.split(added)
    if base in ("__init__.py", "conftest.py") and role is Role.TEST:
        return os.lstat(originals.project.root / added).st_size == 0  # it only lets tests import
    if base not in ("go.mod", "Cargo.toml", "package.json", "Makefile"):
        return False
    prefix = f"{folder}/" if folder else ""
    if base == "go.mod":
        prefix_holds = (name for name in originals.versions if name.startswith(prefix))
        return not any(name.endswith("_test.go") for name in prefix_holds)
    rivals = {f"{prefix}makefile", f"{prefix}GNUmakefile"}
    return rivals.isdisjoint(originals.versions) if not folder else not _holds_tests(originals, prefix)


def _holds_tests(originals: Originals, prefix: str) -> bool:
    return any(name.startswith(prefix) and originals.role(name) is Role.TEST for name in originals.versions)


def _content(originals: Originals, name: str, current: bytes | None) -> bytes | None:
    original = originals.content(name)
    if originals.role(name) is Role.SOURCE_WITH_TESTS:
        return _rust_source(originals, name, current)
    if originals.role(name) is not Role.TEST:
        return with_original_grading(name, original, current)
    is_conftest = os.path.basename(name) == "conftest.py"
    fixtures = _awaited_fixtures(originals, current) if is_conftest and current else ""
    if fixtures:
        return (original or b"") + b"\n" + fixtures.encode()
    return original


def _rust_source(originals: Originals, name: str, current: bytes | None) -> bytes | None:
    """The work's code with the original tests. A module that had tests stays, and stays declared."""
    root = originals.project.root
    twin = name.removesuffix("/mod.rs") + ".rs" if name.endswith("/mod.rs") else name[:-3] + "/mod.rs"
    original = os.fsdecode(originals.content(name) or originals.content(twin) or b"")
    if current is None:
        is_lost = rust.has_tests(original) and not (root / twin).exists()
        return os.fsencode(original) if is_lost else None
    merged = rust.with_original_tests(original, os.fsdecode(current))
    for module in sorted(rust.declared_modules(original) - rust.declared_modules(merged)):
        files = [file for file in originals.versions if file.endswith((f"/{module}.rs", f"/{module}/mod.rs"))]
        if any(rust.has_tests(os.fsdecode(originals.content(file) or b"")) for file in files):
            merged += f"\nmod {module};\n"
    return os.fsencode(merged)


def _awaited_fixtures(originals: Originals, conftest: bytes) -> str:
    """The code of new fixtures that the original tests ask for and do not define, with the imports."""
    with contextlib.suppress(SyntaxError, ValueError):
        statements = ast.parse(conftest).body
        fixtures = [node for node in statements if _is_plain_fixture(node)]
        names = [name for name in originals.versions if name.endswith(".py")] if fixtures else []
        tests = os.fsdecode(b"\n".join(originals.content(name) or b"" for name in names))
        awaited = [node for node in fixtures if _is_awaited(getattr(node, "name", ""), tests)]
        imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
        imports = [node for node in imports if getattr(node, "module", "") != "__future__"]
        if awaited:
            return "".join(f"{ast.unparse(node)}\n" for node in (*imports, *awaited))
    return ""


def _is_plain_fixture(node: ast.stmt) -> bool:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    return "fixture" in decorators and "autouse" not in decorators and "name=" not in decorators


def _is_awaited(fixture: str, tests: str) -> bool:
    is_asked_for = re.search(rf"def \w+\([^)]*\b{fixture}\b", tests)
    is_provided = re.search(rf"def {fixture}\b|[\"',] ?{fixture}[\"']|[\"']{fixture},", tests)
    is_pytests_own = re.fullmatch(r"request|monkeypatch|tmp_?(path|dir)\w*|cap(sys|fd|log)\w*", fixture)
    return bool(is_asked_for and not is_provided and not is_pytests_own)
