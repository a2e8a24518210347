"""Judging an attempt: by the gates, the protected files and a score."""

import math
import re
from collections.abc import Sequence

from whorl.agent.feature import Feature
from whorl.agent.interfaces import AttemptJudge, Judgement
from whorl.core.errors import WhorlError
from whorl.core.log.entries import Entry, Halt, Notice, Violation
from whorl.core.log.run_entries import GateRan, GateRanInAttempt
from whorl.features.autonomy.autonomous import Autonomous
from whorl.features.autonomy.gates import Gates
from whorl.features.autonomy.protected_files import ProtectedFiles
from whorl.features.autonomy.runs import GATE, Run

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Judging(Feature, AttemptJudge):
    """The user's commands are held to the tests from the start of the run, and the model's to its call."""

    @property
    def is_in_run(self) -> bool:
        return self.agent.log.fold(Run).started is not None

    @property
    def _gates(self) -> Gates:
        return self.agent.feature(Gates)

    async def prepare(self, check: str | None, score: str | None) -> None:
        settings = self.agent.settings
        if not self.is_in_run and (settings.autonomous_gates or settings.attempts_score):
            await self._gates.begin()
        models_score = None if score == settings.attempts_score else score
        if check or models_score:
            await self._gates.begin_for(self._gates.models_store, [check] if check else [], models_score)

    async def judge(self, gates: Sequence[str], check: str | None) -> Judgement:
        verdicts = []
        output = ""
        altered = await self._altered()  # first, since an altered script could put itself back as it runs
        for gate in (*gates, check) if check else gates:
            if altered:
                break
            result = await self._gates.check(gate, None if gate in gates else self._gates.models_store)
            self._record(result, is_users=gate in gates)
            verdicts.append(f"`{gate}` {result.verdict}.")
            output = result.output
            altered = await self._altered()
            if not (result.passed or altered):
                return Judgement(False, " ".join(verdicts), output, result.verdict)
        if altered:
            return Judgement(False, f"Protected files were altered: {altered}.")
        return Judgement(True, " ".join(verdicts), output, "passed" if verdicts else "")

    async def score(self, command: str) -> tuple[float | None, str]:
        is_users = command == self.agent.settings.attempts_score
        try:
            output = await self._gates.measure(command, None if is_users else self._gates.models_store)
        except WhorlError as error:
            return None, f"`{command}` gave no score: {error}."
        # Exactly one, or the code that is measured could print a number of its own after the real one.
        numbers = [float(line) for line in map(str.strip, output.splitlines()) if _NUMBER.fullmatch(line)]
        if len(numbers) != 1 or not math.isfinite(numbers[0]):
            return None, f"`{command}` gave no score: just one line of its output must be a finite number."
        return numbers[0], ""

    def send_back(self, problem: str, detail: str) -> Sequence[Entry]:
        step = Halt("limit", problem, "gates")
        if self.is_in_run:
            retry = self.agent.feature(Autonomous).send_back(problem, detail)
            if not isinstance(retry, Halt):
                return [retry]
            step = retry
        return [Notice(GATE, f"{problem}\n{detail}"), step]

    async def _altered(self) -> str:
        """Return which protected files are altered. An attempt that has altered any is put on record."""
        altered, entries = await self.agent.feature(ProtectedFiles).inspect()
        if self.agent.is_attempt:
            self.agent.log.append(*entries)
        return altered

    def _record(self, result: GateRan, is_users: bool) -> None:
        """Log what a gate has found in an attempt. Getting round one of the user's is a violation."""
        agent = self.agent
        if not agent.is_attempt:
            return
        agent.log.append(result)
        if is_users:
            agent.root.log.append(GateRanInAttempt(result.command))
        if is_users and result.objection:
            agent.log.append(Violation("protected", f"The gate `{result.command}` {result.verdict}."))
