"""Autonomous mode: whenever the agent would stop, its work is checked."""

from typing import Any, Literal

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import LifecycleRole, Proposal, StatusRole, TurnRole
from whorl.client import items
from whorl.core.log.entries import Entry, Halt, Input, Notice, Violation
from whorl.core.messages import Text, text_of
from whorl.core.text import count, duration, listed
from whorl.features.autonomy import stubs
from whorl.features.autonomy.background_wait import BackgroundWait, LastReply
from whorl.features.autonomy.budgets import meters
from whorl.features.autonomy.gates import Gates
from whorl.features.autonomy.protected_files import ProtectedFiles
from whorl.features.autonomy.runs import (
    GATE,
    REVIEW,
    Autonomy,
    Ending,
    GateRan,
    Run,
    RunEnded,
    RunStarted,
    is_autonomous,
)

_LISTED = 30
_TESTS_ARE_HELD = (
    " The existing tests must pass as they are now, with their present settings. You may add more."
)
_REVIEW = (
    "Before you stop, reread the request and check each requirement against evidence: open the files and "
    "run the code. Code that you only described has not been written. Do what is missing, and then give your "
    "final answer in full, saying plainly what is not done."
)


class Autonomous(Feature, TurnRole, LifecycleRole, StatusRole):
    folds = (Run, LastReply)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._sleeper = BackgroundWait(agent, agent.settings.job_grace)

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
        agent, most = self.agent, self.agent.settings.autonomous_max_continuations
        if self._run.started is None:
            return await self._begin() if is_autonomous(agent) else ()
        if self._run.continuations > most:
            text = f"Stopped by --autonomous-max-continuations: {most:,} used."
            return [Halt("limit", text, "continuations")]
        return ()

    async def at_rest(self) -> Proposal:
        if self._run.started is None or self._sleeper.sleeps():
            return ()
        gates = self.agent.settings.autonomous_gates
        if not (gates or self._run.is_reviewed):
            return [Input((Text(_REVIEW),), REVIEW)]
        altered, entries = await self.agent.feature(ProtectedFiles).inspect()
        standing = None if altered else await self._standing_failure()
        for gate in () if altered else [standing.command] if standing else gates:
            result = standing or await self._gates.check(gate)
            entries.append(result)
            if result.objection and not standing:
                entries.append(Violation("protected", f"The gate `{gate}` {result.verdict}."))
            altered, news = await self.agent.feature(ProtectedFiles).inspect()
            entries += news
            if not (result.passed or altered):
                return [*entries, self._send_back(f"The gate `{gate}` {result.verdict}.", result.output)]
            if altered:
                break
        if altered:
            entries += [GateRan(gate, False, "failed, as protected files were altered") for gate in gates]
            advice = "That is on record. No gate passes until they are exactly as they were."
            return [*entries, self._send_back(f"Protected files were altered: {altered}.", advice)]
        ended = await self._end("finished", entries)
        await self._gates.finish()
        return [*entries, ended]

    async def while_halted(self) -> Proposal:
        if self._run.started is None:
            return ()
        entries = (await self.agent.feature(ProtectedFiles).inspect())[1]
        await self._gates.break_off()
        return [*entries, await self._end("stopped", entries)]

    async def interrupted(self) -> None:
        if self._run.started:  # or the next run would take an altered file for the user's
            self.agent.log.append(*(await self.agent.feature(ProtectedFiles).inspect())[1])
            await self._gates.break_off()
        if self._run.started and self._run.is_halted:
            self.agent.log.append(await self._end("stopped", []))

    async def settle(self, final: bool) -> None:
        await self._sleeper.settle()

    async def close(self) -> None:
        await self._sleeper.close()

    @command(stubs.autonomous, slash="autonomous")
    async def switch(self, state: Literal["on", "off", "status"] = "status") -> str:
        """Turn autonomous mode `on` or `off`, or show its limits and what is used."""
        if state != "status":
            self.agent.append(Autonomy(state == "on"))
        if not is_autonomous(self.agent):
            return "Autonomous mode is off."
        used = ", ".join(map(str, meters(self.agent).values()))
        return self._terms() + (f"\nUsed: {used}." if used else "")

    async def _begin(self) -> Proposal:
        agent, gates = self.agent, self.agent.settings.autonomous_gates
        guarded = await agent.feature(ProtectedFiles).baseline(gates)
        names = _listing([each.removeprefix(f"{agent.cwd}/") for each in guarded.paths])
        protected = f" Protected: {names}." if names else ""
        agent.say(self._terms() + protected)
        await self._gates.begin()
        checks = ""
        if gates:
            checks = f" When you stop, these must pass: {', '.join(f'`{gate}`' for gate in gates)}."
            checks += "" if agent.settings.allow_test_changes else _TESTS_ARE_HELD
        notice = f"You are working unattended, so nobody can answer a question.{checks}{protected}"
        return [guarded, RunStarted(agent.bill, gates, agent.settings.protect), Notice("autonomous", notice)]

    async def _standing_failure(self) -> GateRan | None:
        """It is looked for before any gate runs, since those that pass may write files."""
        gates = self.agent.settings.autonomous_gates
        results = (each for each in self._run.gates.values() if each.command in gates)
        failed = {each.workspace: each for each in results if each.workspace and not each.passed}
        if not failed or (earlier := failed.get(await self._gates.fingerprint() or "")) is None:
            return None
        verdict = "failed, and was not run again because no file has changed"
        if earlier.objection:
            verdict = f"still does not count as passed, since no file has changed: {earlier.objection}"
        return GateRan(
            earlier.command, False, verdict, earlier.output, 0.0, earlier.workspace, earlier.objection
        )

    def _send_back(self, problem: str, detail: str) -> Entry:
        retries = self.agent.settings.autonomous_gate_retries
        if self._run.failures >= retries:
            return Halt("limit", f"{problem} Stopped by --autonomous-gate-retries: {retries} used.", "gates")
        self.agent.say(problem, is_logged=True)
        return Input((Text(f"{problem} The work is not done.\n{detail}".strip()),), GATE)

    async def _end(self, ending: Ending, entries: list[Entry]) -> RunEnded:
        """`entries` are about to be appended."""
        agent, run = self.agent, self._run
        results = run.gates | {each.command: each for each in entries if isinstance(each, GateRan)}
        violations = [*run.violations, *(each.detail for each in entries if isinstance(each, Violation))]
        used = ", ".join(map(str, meters(agent).values()))
        lines = [f"{ending.capitalize()}: {used}; session cost {agent.bill.cost_text}."]
        for gate in agent.settings.autonomous_gates:
            lines.append(f"Gate `{gate}` {results[gate].verdict if gate in results else 'was never run'}.")
        if not agent.settings.autonomous_gates:
            lines.append("There was no gate, so only the agent's word says that the work is done.")
        if unguarded := await agent.feature(ProtectedFiles).unguarded(agent.settings.autonomous_gates):
            lines.append(f"A gate runs what was written during the run: {_listing(unguarded)}.")
        if changed := await self._gates.changes():
            lines.append(f"Tests and their configuration that changed: {_listing(changed)}.")
        if violations:
            lines += [
                f"{count(len(violations), 'violation')}:",
                *(f"  {each}" for each in violations[:_LISTED]),
            ]
        return RunEnded("\n".join(lines), ending)

    def _terms(self) -> str:
        given = self.agent.settings
        limits = [
            count(given.autonomous_max_turns, "turn"),
            count(given.autonomous_max_tokens, "token"),
            duration(given.autonomous_timeout_ms / 1000),
            count(given.autonomous_max_continuations, "continuation"),
            f"${given.max_cost:g}" if given.max_cost else "no cost limit",
        ]
        gates = ", ".join(f"`{each}`" for each in given.autonomous_gates)
        deadline = duration(given.autonomous_gate_timeout_ms / 1000)
        tries = f"{given.autonomous_gate_retries} retries, {deadline} each"
        return f"Autonomous, within {', '.join(limits)}. " + (
            f"Gates ({tries}): {gates}." if gates else "No gate."
        )


def _listing(names: list[str]) -> str:
    return listed(names[:_LISTED], len(names))
