"""Autonomous mode: whenever the agent would stop, its work is checked."""

from typing import Any, Literal

from whorl.agent.commands import command
from whorl.agent.roles import Proposal, StatusRole, TurnRole
from whorl.client import items
from whorl.core.log.entries import Entry, Halt, Input, Notice, Violation
from whorl.core.log.run_entries import Autonomy, Ending, GateRan, RunEnded, RunStarted
from whorl.core.messages import Text, text_of
from whorl.core.text import count, duration, listed
from whorl.features.autonomy import stubs
from whorl.features.autonomy.background_wait import LastReply, WaitsForBackground
from whorl.features.autonomy.budgets import meters
from whorl.features.autonomy.gates import Gates
from whorl.features.autonomy.protected_files import ProtectedFiles
from whorl.features.autonomy.runs import GATE, REVIEW, Run, is_autonomous, is_planning

_LISTED = 30
_TESTS_ARE_HELD = (
    " The existing tests must pass as they are now, with their present settings. You may add more."
)
_REVIEW = (
    "Before you stop, reread the request and check each requirement against evidence: open the files and "
    "run the code. Code that you only described has not been written. Do what is missing, and then give your "
    "final answer in full, saying plainly what is not done."
)


class Autonomous(WaitsForBackground, TurnRole, StatusRole):
    """Begins a run, sends the agent back to work until its gates pass, and sums the run up."""

    folds = (Run, LastReply)

    @property
    def _protected(self) -> ProtectedFiles:
        return self.agent.feature(ProtectedFiles)

    @property
    def _gates(self) -> Gates:
        return self.agent.feature(Gates)

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        match entry:
            case GateRan():
                title = f"The gate `{entry.command}` {entry.verdict}."
                if entry.passed:
                    return items.Event("passed", title, entry.output, "line", rows=0)
                return items.Event("failed", title, entry.output, "line")
            case RunEnded():
                return items.Event.of_text("goal", entry.summary, rows=12, label="The run ended")
            case Input() if entry.source == REVIEW:
                title = "Checking the work against the request"
                return items.Event("goal", title, text_of(entry.content), "transcript", rows=0)
            case Input() if entry.source == GATE:
                return items.Event.of_text("note", text_of(entry.content), level="repeat")
        return None

    @property
    def _run(self) -> Run:
        return self.agent.log.fold(Run)

    def facts(self) -> dict[str, Any]:
        return {"autonomous": is_autonomous(self.agent)}

    async def before_request(self) -> Proposal:
        if self._run.started is None:
            return await self._begin() if is_autonomous(self.agent) else ()
        most = self.agent.settings.autonomous_max_continuations
        if self._run.continuations > most:
            text = f"Stopped by --autonomous-max-continuations: {most:,} used."
            return [Halt("limit", text, "continuations")]
        return ()

    async def at_rest(self) -> Proposal:
        if self._run.started is None or self.must_wait(self.agent.settings.job_grace):
            return ()
        if is_planning(self.agent):
            return [self._end_planning("finished")]
        gates = self.agent.settings.autonomous_gates
        if not (gates or self._run.is_reviewed):
            return [Input((Text(_REVIEW),), REVIEW)]
        altered, entries = await self._protected.inspect()
        standing = None if altered else await self._standing_failure()
        for gate in [standing.command] if standing else gates:
            if altered:
                break
            result = standing or await self._gates.check(gate)
            entries.append(result)
            if result.objection and not standing:
                entries.append(Violation("protected", f"The gate `{gate}` {result.verdict}."))
            altered, news = await self._protected.inspect()
            entries += news
            if not (result.passed or altered):
                return [*entries, self.send_back(f"The gate `{gate}` {result.verdict}.", result.output)]
        if altered:
            entries += [GateRan(gate, False, "failed, as protected files were altered") for gate in gates]
            advice = "That is on record. No gate passes until they are exactly as they were."
            return [*entries, self.send_back(f"Protected files were altered: {altered}.", advice)]
        ended = await self._end("finished", entries)
        await self._gates.finish()
        return [*entries, ended]

    async def while_halted(self) -> Proposal:
        if self._run.started is None:
            return ()
        if is_planning(self.agent):
            return [self._end_planning("stopped")]
        _, entries = await self._protected.inspect()
        await self._gates.break_off()
        return [*entries, await self._end("stopped", entries)]

    async def interrupted(self) -> None:
        if is_planning(self.agent):
            self.agent.log.append(*await self.while_halted() if self._run.is_halted else ())
            return
        if self._run.started:  # or the next run would take an altered file for the user's
            _, entries = await self._protected.inspect()
            self.agent.log.append(*entries)
            await self._gates.break_off()
        if self._run.started and self._run.is_halted:
            self.agent.log.append(await self._end("stopped", []))

    @command(stubs.autonomous, slash="autonomous")
    async def switch(self, state: Literal["on", "off", "status"] = "status") -> str:
        """Turn autonomous mode `on` or `off`, or show its limits and what is used."""
        if state != "status":
            self.agent.append(Autonomy(state == "on"))
        if not is_autonomous(self.agent):
            return "Autonomous mode is off."
        used = ", ".join(map(str, meters(self.agent).values()))
        return self._describe_limits() + (f"\nUsed: {used}." if used else "")

    async def _begin(self) -> Proposal:
        if is_planning(self.agent):  # a run with the same limits, and no gate
            return [RunStarted(self.agent.bill)]
        gates = self.agent.settings.autonomous_gates
        guarded = await self._protected.baseline(gates)
        names = _listing([path.removeprefix(f"{self.agent.cwd}/") for path in guarded.paths])
        protected = f" Protected: {names}." if names else ""
        self.agent.say(self._describe_limits() + protected)
        await self._gates.begin()
        checks = ""
        if gates:
            checks = f" When you stop, these must pass: {', '.join(f'`{gate}`' for gate in gates)}."
            checks += "" if self.agent.settings.allow_test_changes else _TESTS_ARE_HELD
        asking = (
            "ask() only what you cannot decide" if self.agent.root.can_ask else "nobody can answer a question"
        )
        notice = f"You are working unattended, so {asking}.{checks}{protected}"
        started = RunStarted(self.agent.bill, gates, self.agent.settings.protect)
        return [guarded, started, Notice("autonomous", notice)]

    async def _standing_failure(self) -> GateRan | None:
        """Return an earlier failure, if no file has changed since. Ask before any gate writes files."""
        gates = self.agent.settings.autonomous_gates
        results = (result for result in self._run.gates.values() if result.command in gates)
        failed = {result.workspace: result for result in results if result.workspace and not result.passed}
        earlier = failed.get(await self._gates.fingerprint() or "") if failed else None
        if earlier is None:
            return None
        verdict = "failed, and was not run again because no file has changed"
        if earlier.objection:
            verdict = f"still does not count as passed, since no file has changed: {earlier.objection}"
        return GateRan(
            earlier.command, False, verdict, earlier.output, 0.0, earlier.workspace, earlier.objection
        )

    def send_back(self, problem: str, detail: str) -> Entry:
        """Return the input that tells the agent to go on working, or a halt if it has no retries left."""
        retries = self.agent.settings.autonomous_gate_retries
        if self._run.failures >= retries:
            return Halt("limit", f"{problem} Stopped by --autonomous-gate-retries: {retries} used.", "gates")
        self.agent.say(problem, is_logged=True)
        return Input((Text(f"{problem} The work is not done.\n{detail}".strip()),), GATE)

    async def _end(self, ending: Ending, entries: list[Entry]) -> RunEnded:
        """Sum up the run, counting the `entries` that are about to be appended."""
        results = self._run.gates | {entry.command: entry for entry in entries if isinstance(entry, GateRan)}
        violations = [entry.detail for entry in entries if isinstance(entry, Violation)]
        violations = self._run.violations + violations
        used = ", ".join(map(str, meters(self.agent).values()))
        lines = [f"{ending.capitalize()}: {used}; session cost {self.agent.bill.cost_text}."]
        for gate in self.agent.settings.autonomous_gates:
            unrun = "was run only in attempts" if gate in self._run.gates_in_attempts else "was never run"
            lines.append(f"Gate `{gate}` {results[gate].verdict if gate in results else unrun}.")
        if not self.agent.settings.autonomous_gates:
            lines.append("There was no gate, so only the agent's word says that the work is done.")
        if unguarded := await self._protected.unguarded(self.agent.settings.autonomous_gates):
            lines.append(f"A gate runs what was written during the run: {_listing(unguarded)}.")
        if changed := await self._gates.changes():
            lines.append(f"Tests and their configuration that changed: {_listing(changed)}.")
        if violations:
            lines.append(f"{count(len(violations), 'violation')}:")
            lines += [f"  {detail}" for detail in violations[:_LISTED]]
        return RunEnded("\n".join(lines), ending)

    def _end_planning(self, ending: Ending) -> RunEnded:
        used = ", ".join(map(str, meters(self.agent).values()))
        return RunEnded(f"Planning used {used}. No gate runs until a plan is approved.", ending)

    def _describe_limits(self) -> str:
        settings = self.agent.settings
        limits = [
            count(settings.autonomous_max_turns, "turn"),
            count(settings.autonomous_max_tokens, "token"),
            duration(settings.autonomous_timeout_ms / 1000),
            count(settings.autonomous_max_continuations, "continuation"),
            f"${settings.max_cost:g}" if settings.max_cost else "no cost limit",
        ]
        gates = ", ".join(f"`{gate}`" for gate in settings.autonomous_gates)
        deadline = duration(settings.autonomous_gate_timeout_ms / 1000)
        tries = f"{settings.autonomous_gate_retries} retries, {deadline} each"
        checks = f"Gates ({tries}): {gates}." if gates else "No gate."
        if (settings.autonomous_attempts_after or 0) > settings.autonomous_gate_retries:
            checks += " No attempts will start, as --autonomous-attempts-after is more than the retries."
        return f"Autonomous, within {', '.join(limits)}. {checks}"


def _listing(names: list[str]) -> str:
    return listed(names[:_LISTED], len(names))
