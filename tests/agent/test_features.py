"""The seam: a feature brings prompt text, commands, proposals and confinement, and the loop is unchanged."""

import asyncio

import pytest
from msgspec.structs import replace

from testbed.hosted import hosted
from testbed.scripted import run
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import AccessRole, KernelRole, LifecycleRole, StatusRole, TurnRole
from whorl.agent.storage import StorageRole
from whorl.agent.turn import Turn
from whorl.core.errors import WhorlError
from whorl.core.log.entries import Input, Notice
from whorl.core.messages import Text
from whorl.kernel.frames import Confinement
from whorl.server.host.feature_list import FEATURES


class Maths(Feature):
    guide = "`maths.double(n)` doubles."

    @command("maths.double", slash="double", kernel=True)
    async def double(self, number: int = 1) -> int:
        """Twice the number."""
        return 2 * number

    @command("maths.prove", kernel=True, slow=True)
    async def prove(self, claim: str) -> dict[str, str]:
        if claim == "false":
            raise WhorlError("that is false")
        return {"proved": claim}

    @command("maths.reset", slash="reset")
    async def reset(self) -> None:
        pass


async def finish(session, text="go"):
    await session.send(text)
    return await session.wait()


async def test_one_declaration_serves_cells_users_and_programs(whorl, model):
    cells = ["maths.double(2), await maths.double(number=3)", "maths.prove('x')", "help(maths.double)"]
    model.script(run(*cells, "maths.double('two')", "maths.double(1, 2)", "maths.reset()"), "done")
    async with hosted(whorl, Maths) as session:
        await finish(session)
        commands = session.agent.commands
        assert await commands.call(*commands.parse("/double 21")) == 42
        assert await commands.call("maths.double", {"number": 4}) == 8
    quick, slow, doc, wrong_type, too_many, not_for_cells = model.requests[-1].results
    assert (quick, slow) == ("(4, 6)", "{'proved': 'x'}")
    assert "maths.double(number=1)" in doc and "Twice the number." in doc
    assert "Call it as maths.double(number=1)" in wrong_type and "maths.double(number=1)" in too_many
    assert "AttributeError" in not_for_cells
    assert Maths.guide in model.requests[0].texts("system")[0]


async def test_the_failure_of_a_call_that_nobody_awaited_reaches_the_model(whorl, model):
    model.script(run("maths.prove('false')\nn = maths.double()\nn = maths.double()"), "done")
    async with hosted(whorl, Maths) as session:
        await finish(session)
    assert "which nobody awaited, failed: that is false" in model.requests[-1].last


async def test_a_kernel_starts_through_the_confinement_hook(whorl, model):
    class Confined(Feature, KernelRole):
        def confine(self, start):
            return replace(start, confinement=Confinement("os:makedirs", {"name": f"{start.cwd}/confined"}))

    model.script(run("import os; os.listdir()"), lambda asked: asked.last)
    async with hosted(whorl, Confined) as session:
        assert (await finish(session)).text == "['confined']"


async def test_no_cell_runs_if_the_hook_fails(whorl, model):
    class Unconfinable(Feature, KernelRole):
        def confine(self, start):
            return replace(start, confinement=Confinement("os:rmdir", {"path": "missing"}))

    model.script(run("open('ran', 'w')"))
    async with hosted(whorl, Unconfinable) as session:
        outcome = await finish(session)
    assert outcome.status == "failed" and "could not start" in outcome.text
    assert not (whorl.project / "ran").exists()


async def test_steering_arrives_before_the_next_request_and_follow_ups_at_rest(whorl, model):
    model.script(run("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"), "a", "b", "c")
    async with hosted(whorl) as session:
        await session.send("task")
        await asyncio.to_thread(model.wait_for, 1)
        await session.send("later", mode="follow_up")
        await session.send("later still", mode="follow_up")
        await session.send("steer", key="once")
        await session.send("steer", key="once")
        (whorl.project / "go").touch()
        await session.wait()
    assert [asked.last for asked in model.requests] == ["task", "steer", "later", "later still"]
    assert model.requests[-1].texts("user").count("steer") == 1


async def test_a_slow_proposal_at_rest_gives_way_to_input(whorl, model):
    thinking = asyncio.Event()

    class Slow(Feature, TurnRole):
        async def at_rest(self):
            if self.agent.log.fold(Turn).answer == "first":
                thinking.set()
                await asyncio.sleep(999)
                return [Input((Text("stale"),), "slow")]
            return ()

    model.script("first", "second")
    async with hosted(whorl, Slow) as session:
        await session.send("one")
        await thinking.wait()
        assert (await finish(session, "two")).text == "second"


async def test_a_feature_that_never_stops_proposing_halts_the_agent(whorl, model):
    class Stuck(Feature, TurnRole):
        async def before_request(self):
            return [Notice("stuck", "again")]

    async with hosted(whorl, Stuck) as session:
        assert "keeps proposing Notice" in (await finish(session)).text
    assert model.requests == []


def test_the_users_input_comes_before_any_other_proposal_at_rest():
    """Those before the inbox give the model no work: they tell the user, wait, or hold messages back."""
    asked = [kind.__name__ for kind in FEATURES if "at_rest" in vars(kind)]
    before = ["AttemptsUnderWay", "Refusals", "Approvals", "UserQuestions", "ParentSide", "HooksBeforeInput"]
    assert asked[: asked.index("Inbox")] == before


@pytest.mark.parametrize("role", [TurnRole, KernelRole, AccessRole, LifecycleRole, StatusRole, StorageRole])
def test_a_feature_that_has_a_roles_method_has_the_role(role):
    """Or the agent would never call that method."""
    methods = {name for name in vars(role) if not name.startswith("_")}
    assert [kind for kind in FEATURES if methods & set(dir(kind)) and not issubclass(kind, role)] == []
