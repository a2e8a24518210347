"""SWE-bench (Jimenez et al., 2024): resolve an issue of a real repository, as hidden tests judge it."""

import functools
import json
import os
import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from whorl.core.errors import UsageError
from whorl.core.text import encodable
from whorl.lab.tasks import rows, sources
from whorl.lab.tasks.rows import Text, Where
from whorl.lab.tasks.swebench import environment
from whorl.lab.tasks.swebench.instance import Instance
from whorl.lab.tasks.swebench.resolution import Expected
from whorl.lab.tasks.task import Task, digest_of

_PROMPT = """The working directory is a checkout of {}. Change its code so that the issue below is resolved. \
Tests that you cannot see will judge the changes, and the present tests must still pass.

{}"""
_URL = re.compile(r"(?:https?|ssh|git|file)://|\w[\w.-]*@[\w.-]+:")
_GITHUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")

ByRepository = Text | dict[str, Text] | None
"""One value for all tasks, or a table by instance id, `repo@version` or repo."""


class Options(sources.Source, frozen=True):
    split: Annotated[str, Meta(pattern=r"^[\w-]+$")] = "test"
    where: Where = {}
    clones: ByRepository = None
    python: ByRepository = None
    setup: ByRepository = None


class _Row(Struct, rename={"id": "instance_id"}):
    id: Text
    repo: Text
    base_commit: Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{40}\Z")]
    problem_statement: Text
    patch: str | None = None
    test_patch: str | None = None
    FAIL_TO_PASS: str | list[str] | None = None
    PASS_TO_PASS: str | list[str] | None = None
    version: str | int | float | None = None


def load(options: Options, base: Path) -> list[Task]:
    found = sources.find(options, base, "princeton-nlp/SWE-bench_Verified", f"data/{options.split}-*.parquet")
    describe = functools.cache(environment.describe)
    tasks: list[Task] = []
    for place, name, row in rows.named(rows.read(found.files, _Row, options.where)):
        prompt = encodable(_PROMPT.format(_public_name(row.repo), row.problem_statement.strip()))
        expected = Expected(
            _test_ids(place, "FAIL_TO_PASS", row.FAIL_TO_PASS),
            _test_ids(place, "PASS_TO_PASS", row.PASS_TO_PASS),
        )
        location = _location(place, row, _chosen(options.clones, row), base)
        given_python = _chosen(options.python, row)
        python = describe(given_python, base)
        setup = _chosen(options.setup, row)
        commit = row.base_commit.lower()
        tasks.append(
            Instance(
                id=name,
                prompt=prompt,
                digest=digest_of(prompt, commit, row.patch, row.test_patch, expected, given_python, setup),
                start_digest=digest_of(prompt, commit),
                hidden=(*found.hidden, *([] if _URL.match(location) else [location])),
                readable=python.folders,
                is_offline=True,
                location=location,
                commit=commit,
                patch=_whole(row.patch),
                test_patch=_whole(row.test_patch),
                expected=expected,
                python=python,
                setup=setup,
            )
        )
    return tasks


def _chosen(option: ByRepository, row: _Row) -> str | None:
    if not isinstance(option, dict):
        return option
    return next(
        (option[key] for key in (row.id, f"{row.repo}@{row.version}", row.repo) if key in option), None
    )


def _public_name(repo: str) -> str:
    """Return a repository's name, without any path or password."""
    return repo if _GITHUB_NAME.fullmatch(repo) else os.path.basename(repo.rstrip("/")).removesuffix(".git")


def _location(place: str, row: _Row, given: str | None, base: Path) -> str:
    """Return the URL of a row's repository, or the real path of its clone."""
    if given is None and _GITHUB_NAME.fullmatch(row.repo) and not _is_clone(base / row.repo):
        return f"https://github.com/{row.repo}.git"
    where = (given or row.repo).removeprefix("file://")
    if _URL.match(where):
        return where
    folder = base / os.path.expanduser(where)
    names = (row.repo, row.repo.replace("/", "__"), os.path.basename(row.repo)) if given else ()
    for candidate in (*(folder / f"{name}{end}" for name in names for end in ("", ".git")), folder):
        if _is_clone(candidate):
            return os.path.realpath(candidate)
    raise UsageError(f"{place}: there is no clone of {_public_name(row.repo)} at or in {folder}.")


def _is_clone(folder: Path) -> bool:
    return os.path.exists(folder / ".git") or all(
        os.path.exists(folder / name) for name in ("HEAD", "objects")
    )


def _test_ids(place: str, column: str, value: str | list[str] | None) -> tuple[str, ...]:
    """Return the ids in a column, which the official files give as a string of JSON."""
    try:
        ids = json.loads(value) if value and isinstance(value, str) else value or []
    except (ValueError, RecursionError):
        ids = None
    if not (isinstance(ids, list) and all(isinstance(id, str) for id in ids)):
        raise UsageError(f"{place}: {column} must be a list of test ids, or such a list as JSON.")
    return tuple(ids)


def _whole(patch: str | None) -> str:
    """Return a patch with the last newline that git needs, which a table's cell may have lost."""
    return encodable(patch).removesuffix("\n") + "\n" if patch and patch.strip() else ""
