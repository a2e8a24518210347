"""Running a session's gates, and keeping the record of the tests that they are held to."""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import GateEvidence, GateRunner
from whorl.core.errors import WhorlError
from whorl.core.home import project_root
from whorl.core.log.run_entries import GateRan
from whorl.core.secrets import stores, values
from whorl.core.text import duration, encodable
from whorl.features.autonomy import file_digests
from whorl.features.autonomy.grading.grader import MOST_RUNS
from whorl.features.autonomy.grading.originals import Originals
from whorl.features.autonomy.grading.project import Project
from whorl.features.autonomy.grading.reports import Report
from whorl.features.autonomy.runs import LatestGates
from whorl.kernel.output import LONGEST_PAGED
from whorl.kernel.zygote import KernelError
from whorl.safety.sandbox import views

_BASELINE = "whorl.features.autonomy.in_kernel:baseline"
_JUDGE = "whorl.features.autonomy.in_kernel:judge"
_MEASURE = "whorl.features.autonomy.in_kernel:measure"
_SPARE_SECONDS = 600
"""For looking at the project and copying it, besides the gate's own time."""
_ADVICE = (
    "That is on record. A gate counts only if the tests that were there at the start run to their end and "
    "pass, with their original settings. Undo what gets round them, and make the code itself right. You may "
    "add tests, fixtures and dependencies. If an existing test is wrong, leave it and say so: only the user "
    "can let it change, with --allow-test-changes."
)


class Gates(Feature, GateRunner):
    """Runs gates, each in a kernel of its own, against the tests as they were before the work."""

    folds = (LatestGates,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        session = agent.root if agent.is_attempt else agent
        self._store = session.log.folder / "originals"
        """The record for the user's commands."""
        self.models_store = session.log.folder / "originals-of-attempts"
        """The record for the commands that the model has given its attempts."""
        for gate in agent.settings.autonomous_gates:
            agent.secrets.add(*values.in_command(gate))

    async def begin(self) -> None:
        settings = self.agent.settings
        await self.begin_for(self._store, settings.autonomous_gates, settings.attempts_score)

    async def begin_for(self, store: Path, gates: Sequence[str], score: str | None) -> None:
        """Record in `store` what these commands depend on, and learn which tests each gate runs."""
        settings = self.agent.settings
        originals = await self._record(store, [*gates, *filter(None, [score])])
        if settings.allow_test_changes:
            return
        for gate in gates:
            analysis = originals.analysis(gate)
            if analysis and analysis.has_runner and originals.has_tests and originals.baseline(gate) is None:
                timeout_ms = min(settings.autonomous_gate_timeout_ms, settings.autonomous_timeout_ms)
                self.agent.say(f"Running `{gate}` before the work, to learn which tests it has.")
                # If the gate cannot be run, its first check will say why.
                with contextlib.suppress(KernelError, TimeoutError):
                    answer = await self._call(_BASELINE, gate, timeout_ms / 1000, store)
                    report = msgspec.convert(answer, Report)
                    await asyncio.to_thread(originals.keep_baseline, gate, report)

    async def check(self, gate: str, store: Path | None = None) -> GateRan:
        timeout = self.agent.settings.autonomous_gate_timeout_ms / 1000
        began = time.monotonic()
        if store is None and await self._load() is None:  # the run was begun by an older version
            await self._record(self._store, self.agent.settings.autonomous_gates)
        try:
            answer = await self._call(_JUDGE, gate, timeout, store or self._store)
        except (KernelError, TimeoutError) as error:
            return GateRan(gate, False, f"could not be run: {str(error) or 'it did not end'}")
        code, timed_out, output, objection = msgspec.convert(answer, tuple[int, bool, str, str | None])
        seconds = round(time.monotonic() - began, 3)
        output = await self.agent.cells.cut_to_fit(output)
        remarks = filter(None, (feature.remark(output) for feature in self.agent.features if code))
        output = "\n".join((output, *(f"[{remark}]" for remark in remarks)))
        if timed_out:
            verdict = f"timed out after {duration(timeout)}"
            objection = None
        elif objection:
            verdict = f"does not count as passed: {objection}"
            output = f"{_ADVICE}\n{output}"
        else:
            verdict = f"failed with exit code {code}" if code else "passed"
        passed = code == 0 and objection is None
        workspace = None if self.agent.is_attempt else await self.fingerprint()  # which is judged only once
        return GateRan(gate, passed, verdict, output, seconds, workspace, objection)

    async def measure(self, command: str, store: Path | None = None) -> str:
        """Return what a command prints with its original scripts. Raises `WhorlError` if it fails."""
        timeout = self.agent.settings.autonomous_gate_timeout_ms / 1000
        try:
            answer = await self._call(_MEASURE, command, timeout, store or self._store)
        except (KernelError, TimeoutError) as error:
            raise WhorlError(f"it could not be run: {str(error) or 'it did not end'}") from None
        code, timed_out, output, objection = msgspec.convert(answer, tuple[int, bool, str, str | None])
        if timed_out:
            raise WhorlError(f"it timed out after {duration(timeout)}")
        if code or objection:
            raise WhorlError(objection or f"it failed with exit code {code}")
        return output

    async def evidence(self) -> list[GateEvidence]:
        results = self.agent.log.fold(LatestGates).results
        now = await self.fingerprint() if results else None
        found = []
        for gate in dict.fromkeys((*self.agent.settings.autonomous_gates, *results)):
            result = results.get(gate)
            found.append(GateEvidence(gate, result, bool(result and now and result.workspace == now)))
        return found

    async def changes(self) -> list[str]:
        """List the tests and settings that differ from the start of the run."""
        originals = await self._load()
        return list(map(encodable, await asyncio.to_thread(originals.changes))) if originals else []

    async def break_off(self) -> None:
        """Note that the work is unfinished, so that the next run is held to the same tests."""
        if originals := await self._load():
            await asyncio.to_thread(originals.note_unfinished)

    async def finish(self) -> None:
        """Accept the work, so that the next run starts from the tests as they are."""
        if originals := await self._load():
            await asyncio.to_thread(originals.accept)

    async def fingerprint(self) -> str | None:
        project = self._project
        return await asyncio.to_thread(file_digests.fingerprint, project.root, project.private)

    @property
    def _project(self) -> Project:
        own = (self.agent.home.path.resolve(), self.agent.log.path, self.agent.log.folder)
        # Cells can read the kept originals, so no credential store may be among them.
        private = frozenset((*own, *self._credential_stores))
        on_disk = functools.partial(views.on_disk, self.agent.copy)
        return Project(on_disk(self._root), on_disk(self.agent.cwd), private.union(map(on_disk, private)))

    @property
    def _root(self) -> Path:
        """The project's root, as cells see it."""
        return self.agent.copy.root if self.agent.copy else project_root(self.agent.cwd)

    @functools.cached_property
    def _credential_stores(self) -> list[Path]:
        """The stores that lie in the project, as they do when that is the user's home."""
        root = project_root(self.agent.cwd)
        paths = (Path(os.path.realpath(path)) for path in stores.paths(self.agent.env))
        return [path for path in paths if path.is_relative_to(root)]

    async def _load(self) -> Originals | None:
        return await asyncio.to_thread(Originals.load, self._store, self._project)

    async def _record(self, store: Path, commands: Sequence[str]) -> Originals:
        self.agent.log.folder.mkdir(mode=0o700, exist_ok=True)
        return await asyncio.to_thread(Originals.record, store, self._project, commands, self.agent.env)

    async def _call(self, target: str, gate: str, timeout: float, store: Path) -> Any:
        project = self._project
        copy = self.agent.copy
        arguments = {
            "command": gate,
            "timeout": timeout,
            "output_limit": LONGEST_PAGED,
            "root": os.fsencode(self._root),
            "copied_from": os.fsencode(copy.project) if copy and not copy.is_layered else None,
            "agent": self.agent.log.header.id,
            "store": os.fsencode(store),
            "private": [os.fsencode(path) for path in project.private],
            "tests_may_change": self.agent.settings.allow_test_changes and target != _MEASURE,
        }
        deadline = timeout * MOST_RUNS + _SPARE_SECONDS
        cells = self.agent.cells
        apart = cells.apart_despite_kills if self.agent.is_attempt else cells.apart  # an attempt has no retry
        return await apart(target, arguments, deadline)
