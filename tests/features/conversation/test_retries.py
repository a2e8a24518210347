"""Finishing the job through a provider's bad day. Long waits run on a fast clock."""

import asyncio
import contextlib
import itertools
import json
import time

import pytest

from testbed.hosted import hosted
from testbed.scratch import KEY, eventually
from testbed.scripted import Reply, ScriptedModel, error, run
from whorl.core.clock import Clock
from whorl.core.messages import Text, UserMessage, text_of
from whorl.models.request import Request

pytestmark = pytest.mark.warm

DOWN = error(503, "Overloaded")


def fast(whorl, speed=200):
    origin = time.time()
    whorl.env["WHORL_CLOCK"] = f"{speed}@{origin}"
    return Clock(speed, origin)


def waits(whorl):
    return [
        retry["at"] - failure["time"]
        for failure, retry in zip(whorl.entries("failure"), whorl.entries("retry"), strict=False)
    ]


@pytest.fixture
def spare(whorl):
    with contextlib.closing(ScriptedModel()) as server:
        config = json.loads((whorl.home / "models.json").read_text())
        config["providers"]["spare"] = {"baseUrl": server.url, "apiKey": "none", "models": [{"id": "s"}]}
        (whorl.home / "models.json").write_text(json.dumps(config))
        yield server


def test_a_run_survives_a_ten_minute_outage(whorl, model):
    clock, troubles = (
        fast(whorl),
        itertools.cycle([DOWN, error(429, "Slow down"), Reply("Half", finish=None)]),
    )
    ends = []

    def outage(asked):
        ends.append(clock.now() + 600)
        return next(troubles) if clock.now() < ends[0] else f"The result is {asked.last}."

    model.script(run("!echo once >> ran\n6 * 7"))
    model.otherwise = outage
    finished = whorl("-p", "go")
    assert (finished.returncode, finished.stdout) == (0, "The result is 42.\n")
    assert "Overloaded. Trying again" in finished.stderr and "of at most 30 min" in finished.stderr
    assert len({asked.raw for asked in model.requests[1:]}) == 1, "retries stay out of the context"
    assert whorl.entries("reply")[-1]["time"] - whorl.entries("failure")[0]["time"] > 590
    assert (whorl.project / "ran").read_text() == "once\n"


async def test_the_back_off_grows_with_jitter_to_fifteen_seconds(whorl, model):
    class Skipping(Clock):
        moment = 0.0

        def now(self):
            return self.moment

        async def sleep_until(self, moment):
            self.moment = moment

    model.script(*[DOWN] * 200, "done")
    async with hosted(whorl, clock=Skipping()) as session:
        await session.send("go")
        assert (await session.wait()).text == "done"
    first, *_ = delays = waits(whorl)
    assert 0.24 < first < 0.51 and all(7.49 < delay < 15.01 for delay in delays[5:])
    assert max(delays[5:]) - min(delays[5:]) > 4
    assert sum(delays) > 1800, "without -p there is no limit"


def test_a_server_that_goes_away_and_comes_back_is_waited_for(whorl, model):
    fast(whorl, 20)
    model.script("first")
    whorl("-p", "one")
    model.close()
    process = whorl.start("-p", "-c", "two")
    eventually(lambda: len(whorl.entries("retry")) > 5)
    with contextlib.closing(ScriptedModel(model.port)) as revived:
        revived.otherwise = "back"
        assert process.communicate(timeout=60)[0] == "back\n"


def test_an_endpoint_that_has_never_answered_fails_within_seconds(whorl, model):
    fast(whorl, 10)
    model.close()
    finished = whorl("-p", "go")
    assert (
        finished.returncode == 1
        and "never answered" in finished.stderr
        and str(model.port) in finished.stderr
    )
    assert len(whorl.entries("failure")) == 4


def test_retry_after_is_honoured(whorl, model):
    fast(whorl)
    model.script(error(429, "Slow down", {"Retry-After": "90"}), "done")
    assert whorl("-p", "go").stdout == "done\n"
    assert whorl.entries("reply")[0]["time"] - whorl.entries("failure")[0]["time"] >= 90


def test_a_reset_a_hundred_hours_away_ends_a_print_run_at_once(whorl, model):
    model.script(error(429, "Weekly limit", {"Retry-After": "360000"}))
    finished = whorl("-p", "go")
    assert (finished.returncode, len(model.requests)) == (1, 1)
    assert "100.0 h" in finished.stderr and "--max-outage" in finished.stderr


async def test_otherwise_it_parks_with_a_wake_time_until_the_user_switches_model(whorl, model, spare):
    model.script(error(429, "Weekly limit", {"Retry-After": "360000"}))
    spare.script("from the spare")
    async with hosted(whorl) as session:
        await session.send("go")
        (retry,) = await asyncio.to_thread(eventually, lambda: whorl.entries("retry"))
        assert (
            retry["at"] == pytest.approx(time.time() + 360_000, abs=100)
            and "in 100.0 h, at 20" in retry["reason"]
        )
        await session.agent.commands.call("model.set", {"name": "spare/s"})
        assert (await session.wait()).text == "from the spare"


@pytest.mark.parametrize("limit", ["0", "60"])
def test_max_outage_bounds_the_wait(whorl, model, limit):
    fast(whorl)
    model.otherwise = DOWN
    finished = whorl("-p", "--max-outage", limit, "go")
    assert (finished.returncode, finished.stdout) == (1, "") and "Gave up after" in finished.stderr
    began = whorl.entries("failure")[0]["time"]
    assert all(retry["at"] <= began + float(limit) + 0.001 for retry in whorl.entries("retry"))


@pytest.mark.parametrize(
    ("trouble", "tries"),
    [(DOWN, 3), (error(429, "Later", {"Retry-After": "360000"}), 1), (error(402, "No credit"), 1)],
)
def test_the_fallback_takes_over_and_the_next_run_returns_to_the_users_choice(
    whorl, model, spare, trouble, tries
):
    fast(whorl, 10)
    model.script(run("x = 6 * 7"), *[trouble] * tries, "back")
    spare.script(run("x"), lambda asked: asked.last)
    finished = whorl("-p", "--fallback-model", "spare/s", "go")
    assert finished.stdout == "42\n" and "Trying spare/s" in finished.stderr
    assert KEY not in str(spare.requests[0].headers)
    assert whorl("-p", "-c", "again").stdout == "back\n"


def test_a_broken_fallback_does_not_end_the_wait_for_the_first_model(whorl, model, spare):
    fast(whorl)
    model.script(*[DOWN] * 6, "done")
    spare.otherwise = error(401, "Bad key")
    assert whorl("-p", "--fallback-model", "spare/s", "go").stdout == "done\n"
    assert len(spare.requests) == 1


@pytest.mark.parametrize("status", [400, 401])
def test_the_users_own_mistake_is_neither_retried_nor_hidden_by_a_fallback(whorl, model, spare, status):
    model.otherwise = error(status, "Wrong")
    finished = whorl("-p", "--fallback-model", "spare/s", "go")
    assert (finished.returncode, len(model.requests), spare.requests) == (1, 1, [])


def test_an_unknown_fallback_is_found_before_any_call(whorl, model):
    finished = whorl("-p", "--fallback-model", "nobody/x", "go")
    assert (finished.returncode, model.requests) == (2, [])


@pytest.mark.parametrize("useless", [Reply(""), Reply(finish="tool_calls"), Reply("again " * 3000)])
def test_useless_replies_are_retried_a_few_times_and_then_fail_visibly(whorl, model, useless):
    fast(whorl)
    model.otherwise = useless
    finished = whorl("-p", "go")
    assert (finished.returncode, finished.stdout, len(model.requests)) == (1, "", 4)
    assert "Gave up after 4 attempts" in finished.stderr


def test_a_call_in_an_unfinished_stream_never_runs(whorl, model):
    model.script(Reply(calls=("{\"code\": \"open('ran', 'w')\"}",), finish=None), "done")
    assert whorl("-p", "go").stdout == "done\n"
    assert not (whorl.project / "ran").exists()


async def test_side_calls_follow_the_same_policy_and_are_paid_for(whorl, model):
    model.script(DOWN, Reply("Half", finish=None), "whole")
    async with hosted(whorl, clock=Clock(1000)) as session:
        response = await session.agent.calls.aside(Request((UserMessage((Text("hi"),)),), purpose="query"))
        assert text_of(response.message.content) == "whole"
        assert "3 calls" in await session.agent.commands.call("usage", {})
    assert [asked.purpose for asked in model.requests] == ["query"] * 3


@pytest.mark.parametrize(("asked", "tries"), [({}, 1), ({"Retry-After": "9"}, 3)])
def test_a_spent_quota_with_no_true_reset_stops_the_run_and_says_why(whorl, model, asked, tries):
    fast(whorl)
    model.otherwise = error(429, "Daily limit reached", asked)
    finished = whorl("-p", "go")
    assert (finished.returncode, len(model.requests)) == (1, tries) and "quota is spent" in finished.stderr


def test_a_spent_quota_is_waited_for_or_left_for_the_fallback(whorl, model, spare):
    fast(whorl, 1000)
    model.script(error(429, "Daily limit. Try again in 5m."), "waited", error(429, "Daily limit"))
    assert whorl("-p", "go").stdout == "waited\n" and waits(whorl)[0] >= 300
    spare.script("from the spare")
    assert whorl("-p", "-c", "--fallback-model", "spare/s", "go").stdout == "from the spare\n"
    assert len(model.requests) == 3


def test_a_server_that_never_sends_a_finish_reason_fails_early_and_names_the_key(whorl, model):
    fast(whorl)
    model.otherwise = Reply("Whole.", finish=None)
    finished = whorl("-p", "go")
    assert (finished.returncode, len(model.requests)) == (1, 4) and "supportsFinishReason" in finished.stderr
    whorl.models({"id": "m"}, compat={"supportsFinishReason": False})
    assert whorl("-p", "-c", "again").stdout == "Whole.\n"
