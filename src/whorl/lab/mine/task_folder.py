"""Writing a commit as a task's folder, and reading back what mined tasks say of themselves. It blocks."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from whorl.core.errors import UsageError
from whorl.core.text import encodable
from whorl.lab.mine.environment import Environment
from whorl.lab.mine.history import Commit, History
from whorl.lab.mine.patches import Patch
from whorl.lab.mine.shared_files import SharedFiles
from whorl.lab.mine.trials import Tests
from whorl.lab.tasks import solutions
from whorl.lab.tomlfile import TomlFile

_FOLLOW_UP_SECONDS = 7 * 86_400


@dataclass(frozen=True)
class Source:
    """The commit that a task came from, with what tells whether it belongs with another."""

    commit: str
    time: float
    patch: str
    own_tests: list[str]
    mentions: list[str]
    """The commits that it reverts, or is a cherry-pick of."""

    @classmethod
    def of(cls, commit: Commit, patch: Patch, own_tests: list[str]) -> "Source":
        mentions = re.findall(r"(?:reverts|cherry picked from) commit ([0-9a-f]{40,64})", commit.message)
        return cls(commit.id, commit.time, patch.digest, own_tests, mentions)

    def related_among(self, others: Iterable["Source"]) -> list[str]:
        """Return the commits that make the same change or undo it, or that soon rework the same tests."""
        return sorted({*self.mentions, *(other.commit for other in others if self._belongs_with(other))})

    def _belongs_with(self, other: "Source") -> bool:
        is_soon = abs(self.time - other.time) <= _FOLLOW_UP_SECONDS
        is_follow_up = is_soon and not set(self.own_tests).isdisjoint(other.own_tests)
        return is_follow_up or (bool(self.patch) and self.patch == other.patch)


def mined_in(tasks: Path) -> dict[Path, Source]:
    """Return the mined tasks in a folder. They may have been renamed or edited."""
    found = {}
    for path in sorted(tasks.glob("[!.]*/task.toml")):
        with contextlib.suppress(UsageError, KeyError, TypeError, ValueError):
            data = TomlFile(path).data
            origin, mine = data["origin"], data["mine"]
            tests = list(mine.get("own_tests", ()))
            found[path.parent] = Source(
                origin["commit"], float(origin["time"]), mine.get("patch", ""), tests, []
            )
    return found


class TaskFolder:
    """A task while it is being written."""

    def __init__(self, path: Path, commit: Commit, patch: Patch, environment: Environment) -> None:
        self.path = path
        self._commit = commit
        self._patch = patch
        self._environment = environment
        self._workspace = path / "workspace"

    @property
    def visible_command(self) -> str:
        return self._environment.command_in(self._workspace)

    def write_files(self, history: History, files: SharedFiles) -> None:
        """Write the starting files, the hidden tests and the solution."""
        work = self._patch.work
        files.lay_out(history.files(self._commit.parents[0]), self._workspace)
        self._environment.furnish(self._workspace)
        files.lay_out(self._patch.tests, self.path / "tests")
        files.lay_out({name: new for name, (_, new) in work.items() if new}, self.path / "solution/files")
        replaced = shlex.join(name for name, change in work.items() if change.old)
        script = f'set -e\nrm -f -- {replaced}\ntar -cf - -C "$SOLUTION/files" . | tar -xmf -\n'
        (self.path / "solution" / solutions.SCRIPT).write_bytes(os.fsencode(script))

    def write_instruction(self, text: str) -> None:
        (self.path / "instruction.md").write_text(encodable(text), "utf-8")

    def write_toml(self, tests: Tests, related: Iterable[str] = (), notes: Mapping[str, object] = {}) -> None:
        """Write task.toml. `notes` go in its table `mine`, which no evaluation reads."""
        environment = self._environment
        command = environment.command_in(self._workspace, list(self._patch.tests))
        tables: dict[str, Mapping[str, object]] = {
            "origin": {"commit": self._commit.id, "time": self._commit.time, "related": list(related)},
            "agent": {"network": False},
            "paths": {
                "hide": list(map(str, environment.hidden)),
                "read": list(map(str, environment.borrowed)),
            },
            "mine": {**notes, "fail_before": tests.fail_before, "flaky": tests.flaky},
            "grade": {"tests": command, "must_pass": tests.must_pass},
        }
        text = "\n".join(_table(name, values) for name, values in tables.items())
        (self.path / "task.toml").write_text(encodable(text), "utf-8")


def _table(name: str, values: Mapping[str, object]) -> str:
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False, indent=4)}\n" for key, value in values.items()]
    return f"[{name}]\n{''.join(lines)}".replace("\x7f", "\\u007f")
