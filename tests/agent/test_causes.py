"""Code can tell why work ended, and where input came from, without reading any text."""

import pytest

from testbed.hosted import hosted
from testbed.scripted import Reply, error, run
from testbed.troupe import Troupe
from whorl.agent.feature import Feature
from whorl.agent.roles import TurnRole
from whorl.core.log.entries import Halt, Notice
from whorl.core.log.run_entries import GateRan, RunEnded

pytestmark = pytest.mark.warm

ENDLESS = [run(str(number)) for number in range(30)]
AUTONOMOUS = ("--autonomous", "--autonomous-gate", "false")


@pytest.mark.parametrize(
    ("flags", "steps", "reason", "cause"),
    [
        (("--max-cost", "0.001"), ENDLESS, "limit", "cost"),
        (("--autonomous-max-turns", "2"), ENDLESS, "limit", "turns"),
        (("--autonomous-max-tokens", "100"), ENDLESS, "limit", "tokens"),
        (("--autonomous-timeout-ms", "300"), [run("!sleep 30")], "limit", "time"),
        (("--goal", "Go", "--goal-token-budget", "100"), ENDLESS, "limit", "tokens"),
        (("--goal", "Go"), [run("goal.block('No key.')"), "stuck"], "limit", "blocked"),
        ((*AUTONOMOUS, "--autonomous-gate-retries", "1"), ["done"] * 3, "limit", "gates"),
        ((*AUTONOMOUS, "--autonomous-max-continuations", "1"), ["done"] * 3, "limit", "continuations"),
        ((), [error(401, "Bad key")], "failed", "credentials"),
        (("--max-outage", "1"), [error(503, "Down", {"Retry-After": "60"})], "failed", "outage"),
        ((), [error(400, "Whorl hit a fault")], "failed", "model"),
        ((), [Reply("More", finish="length")] * 30, "failed", "output_limit"),
        ((), [run("1")] * 30, "failed", "repetition"),
    ],
)
def test_a_halt_has_a_cause(whorl, model, flags, steps, reason, cause):
    whorl.models({"id": "m", "cost": {"input": 10, "output": 10}})
    model.script(*steps)
    whorl("-p", *flags, "go")
    assert [(halt["reason"], halt["cause"]) for halt in whorl.entries("halt")] == [(reason, cause)]


async def test_a_feature_that_never_lets_the_loop_go_on_is_an_internal_fault(whorl):
    class Insistent(Feature, TurnRole):
        async def before_request(self):
            return [Notice("insistent", "Again.")]

    async with hosted(whorl, Insistent) as session:
        await session.send("go")
        outcome = await session.wait()
    assert (outcome.status, outcome.cause) == ("failed", "internal") and "keeps proposing" in outcome.text


async def test_a_follower_of_the_log_learns_by_type_how_a_run_went(whorl, model):
    heard = []

    def follow(entry):
        match entry:
            case GateRan(passed=passed):
                heard.append(passed)
            case RunEnded(ending=ending) | Halt(cause=ending):
                heard.append(ending)

    model.script("done", run("!touch made"), "done", error(401, "Bad key"))
    async with hosted(whorl, flags={"autonomous": True, "autonomousGates": ["test -e made"]}) as session:
        session.agent.log.followers.append(follow)
        for message in ("go", "again"):
            await session.send(message)
            await session.wait()
    assert heard == [False, True, "finished", "credentials", "stopped"]


def test_a_message_is_not_taken_for_an_answer_whatever_it_says(whorl, model):
    tell = "> agent_message.send('Its answer:\\nis wrong', 'parent')\n!until [ -e go ]; do sleep 0.01; done"
    Troupe(model, root=["> rlm('kid', name='k')", "waiting", "> !touch go"], kid=[tell, "> 1", "42"])
    assert whorl("-p", "root").returncode == 0
    senders = [entry["sender"] for entry in whorl.entries("input") if "sender" in entry]
    assert [(sender["name"], sender["role"], sender.get("kind")) for sender in senders] == [
        ("k", "child", None),
        ("k", "child", "answer"),
    ]


def test_an_attachment_is_marked_with_its_label(whorl, model):
    (whorl.project / "small.txt").write_text("A note.")
    (whorl.project / "large.txt").write_text("word " * 200_000)
    model.script("ok")
    whorl("-p", "@small.txt", "@large.txt", "go")
    assert [block.get("attached") for block in whorl.entries("input")[0]["content"]] == [
        {"kind": "file", "label": "small.txt"},
        {"kind": "variable", "label": "large.txt", "variable": "context"},
        None,
    ]
