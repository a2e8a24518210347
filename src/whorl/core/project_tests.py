"""Telling from a project's files which command runs its tests."""

import os
import re
from pathlib import Path

from whorl.core.secrets.named_files import read_small

_SIGNS = (
    # A file, what it must hold, and the command. The project's own tasks come before its languages' tools.
    ("Makefile", r"(?m)^test *:(?!=)", "make test"),
    ("justfile", r"(?m)^test(?: [*+]\w+)? *:(?!=)", "just test"),
    ("pytest.ini", "", "pytest"),
    ("conftest.py", "", "pytest"),
    ("tests/conftest.py", "", "pytest"),
    ("pyproject.toml", r"\bpytest\b", "pytest"),
    ("setup.cfg", r"\bpytest\b", "pytest"),
    ("tox.ini", r"\bpytest\b", "pytest"),
    ("requirements.txt", r"(?m)^pytest\b", "pytest"),
    ("requirements-dev.txt", r"(?m)^pytest\b", "pytest"),
    ("manage.py", "django", "python manage.py test"),
    ("Cargo.toml", "", "cargo test"),
    ("go.mod", "", "go test ./..."),
    ("package.json", r'"test"\s*:\s*"(?!echo )', "npm test"),
    ("deno.json", "", "deno test"),
    ("pom.xml", "", "mvn test"),
    ("build.gradle", "", "gradle test"),
    ("build.gradle.kts", "", "gradle test"),
    ("build.sbt", "", "sbt test"),
    ("mix.exs", "", "mix test"),
    ("Package.swift", "", "swift test"),
    (".rspec", "", "bundle exec rspec"),
    ("phpunit.xml", "", "vendor/bin/phpunit"),
    ("phpunit.xml.dist", "", "vendor/bin/phpunit"),
)
_VARIANTS = {
    "pytest": {
        ".venv/bin/pytest": ".venv/bin/pytest",
        "venv/bin/pytest": "venv/bin/pytest",
        "uv.lock": "uv run pytest",
        "poetry.lock": "poetry run pytest",
        "pdm.lock": "pdm run pytest",
    },
    "npm test": {
        "pnpm-lock.yaml": "pnpm test",
        "yarn.lock": "yarn test",
        "bun.lock": "bun run test",
        "bun.lockb": "bun run test",
    },
    "mvn test": {"mvnw": "./mvnw test"},
    "gradle test": {"gradlew": "./gradlew test"},
}
"""For a command, the files that call for another form of it."""


def find_test_commands(folder: Path) -> list[str]:
    """Return the evident shell commands that run the tests from `folder`, the likeliest first.

    It runs nothing, and no text of the project's gets into a command. This blocks.
    """
    found = dict.fromkeys(command for name, pattern, command in _SIGNS if _holds(f"{folder}/{name}", pattern))
    return [_variant(command, folder) for command in found]


def _holds(path: str, pattern: str) -> bool:
    if not os.path.isfile(path):
        return False
    return not pattern or re.search(pattern, read_small(path).decode(errors="replace")) is not None


def _variant(command: str, folder: Path) -> str:
    variants = _VARIANTS.get(command, {})
    return next((variant for name, variant in variants.items() if os.path.exists(folder / name)), command)
