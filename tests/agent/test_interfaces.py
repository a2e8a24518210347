"""A feature can build on others through the interfaces in `agent/` alone."""

import subprocess
from abc import ABC

import pytest

from testbed.hosted import hosted
from testbed.troupe import Troupe
from whorl.agent import interfaces
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import GateRunner, Subagents, Worktrees
from whorl.server.host.feature_list import FEATURES


class Judge(Feature):
    @command("judge")
    async def judge(self, tasks: list[str], gate: str) -> list[str]:
        """Return the patches of the attempts that pass the gate."""
        async with self.agent.resting():
            return await self._judge(tasks, gate)

    async def _judge(self, tasks, gate):
        subagents, worktrees = self.agent.feature(Subagents), self.agent.feature(Worktrees)
        patches = []
        for child in [await subagents.start(task, worktree=True) for task in tasks]:
            assert (await subagents.take_answer(child)).status == "finished"
            result = await subagents.call_on(child, lambda agent: agent.feature(GateRunner).check(gate))
            if result.passed:
                patches.append(await worktrees.diff(child))
            await subagents.delete(child)
        return patches


@pytest.mark.slow
async def test_a_feature_runs_attempts_in_worktrees_and_keeps_those_that_pass_a_gate(whorl, model):
    commit = "git init -q && git -c user.name=a -c user.email=a@example.org commit -qm first --allow-empty"
    subprocess.run(commit, shell=True, check=True, cwd=whorl.project, env=whorl.env)
    Troupe(model, wrong=["> !echo 41 > answer"], right=["> !echo 42 > answer"])
    async with hosted(whorl, Judge) as session:
        session.agent.start()
        arguments = {"tasks": ["wrong", "right"], "gate": "grep -q 42 answer"}
        (patch,) = await session.agent.commands.call("judge", arguments)
        await session.wait()
    assert "+42" in patch
    assert len(model.requests) == 4, "an answer that was taken does not wake the parent"


def test_one_feature_provides_each_interface():
    declared = [kind for kind in ABC.__subclasses__() if kind.__module__ == interfaces.__name__]
    assert declared
    for interface in declared:
        assert len([kind for kind in FEATURES if issubclass(kind, interface)]) == 1, interface
