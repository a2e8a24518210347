"""A feature's policy plugs into a kernel's supervisor by the name of its enforcer."""

import pytest
from msgspec.structs import replace

from testbed.hosted import hosted
from testbed.scripted import run
from whorl.agent.feature import Feature
from whorl.agent.roles import KernelRole
from whorl.kernel.supervision.policy import Policy
from whorl.safety.sandbox.confinement.abilities import abilities
from whorl.safety.sandbox.confinement.rules import GUARD
from whorl.safety.sandbox.policy import FilePolicy


async def test_a_feature_can_add_a_policy_to_those_of_the_sandbox(whorl, model):
    if not (abilities().confines and abilities().supervision):
        pytest.skip("This system has no supervision.")
    kept = whorl.project.resolve() / "kept"
    policy = Policy.of("whorl.safety.sandbox.enforcer:FileEnforcer", FilePolicy({bytes(kept): GUARD}))

    class Guarding(Feature, KernelRole):
        def confine(self, start):
            return replace(start, policies=(*start.policies, policy))

    model.script(run("open('other', 'w'); open('kept', 'w')"), lambda asked: asked.last)
    async with hosted(whorl, Guarding) as session:
        await session.send("go")
        assert "Read-only file system" in (await session.wait()).text
    assert (whorl.project / "other").exists() and not kept.exists()
