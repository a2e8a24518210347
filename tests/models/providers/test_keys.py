"""Where a session's keys come from, and that none reaches its log."""

import asyncio
import json
import os

import pytest

from testbed.scratch import alive, eventually
from testbed.scripted import error, run
from whorl.core.errors import MissingKey, UsageError
from whorl.models.credentials import command

COUNTING = '!echo >> "$HOME/runs"; echo "$PREFIX-0123456789-$(grep -c "" "$HOME/runs")"; echo "user: me"'


def sent(model):
    return [asked.headers.get("Authorization", "").removeprefix("Bearer ") for asked in model.requests]


def store(whorl, **entries):
    (whorl.home / "auth.json").write_text(json.dumps(entries))


async def test_the_flag_beats_auth_json_then_models_json_then_the_variable(caller, whorl, model, describe):
    describe(groq={"baseUrl": model.url})
    await caller(GROQ_API_KEY=" variable\n").ask()
    describe(groq={"baseUrl": model.url, "apiKey": "described"})
    await (user := caller(GROQ_API_KEY="variable")).ask()
    store(whorl, groq={"type": "api_key", "key": "stored"})
    await user.ask()
    await user.choose(provider="groq", key="FLAG_KEY")
    await user.ask()
    assert sent(model) == ["variable", "described", "stored", "FLAG_KEY"]


@pytest.mark.parametrize("written", ["MY_KEY", "$MY_KEY", "${MY_KEY}", "MYKEY", "$my_key"])
async def test_a_named_variable_is_its_value_or_an_error(caller, whorl, model, written):
    whorl.models({"id": "m"}, apiKey=written)
    name = written.strip("${}")
    for env in ({}, {name: " "}):
        with pytest.raises(MissingKey, match=f"should be in {name}, which is not set"):
            await caller(**env).choose()
    await caller(**{name: "value"}).ask()
    assert sent(model) == ["value"]


@pytest.mark.parametrize("key", ["EMPTY", "ollama", "sk-a$b", "AB12CD34"])
async def test_other_text_is_the_key_itself(caller, whorl, model, key):
    whorl.models({"id": "m"}, apiKey=key)
    await caller().ask()
    assert sent(model) == [key]


@pytest.mark.parametrize("key", ["sk-one\nsk-two", "sk-one\u200b", "“sk-one”"])
async def test_a_key_that_cannot_be_sent_is_refused_without_being_shown(caller, key):
    with pytest.raises(UsageError, match=r"Character \d of the key for groq is U\+") as refusal:
        await caller(GROQ_API_KEY=key).choose()
    assert "sk-one" not in str(refusal.value)


async def test_headers_take_variables_and_commands(caller, whorl, model):
    headers = {"X-Token": "Basic ${TOKEN}", "X-Api-Key": "!echo printed", "X-Region": "EU_WEST"}
    whorl.models({"id": "m"}, headers=headers)
    await caller(TOKEN="abc").ask()
    assert [model.requests[0].headers[name] for name in headers] == ["Basic abc", "printed", "EU_WEST"]
    with pytest.raises(MissingKey, match="header X-Token for mine should be in TOKEN"):
        await caller().choose()


async def test_a_command_runs_once_and_once_more_for_many_refusals(caller, whorl, model):
    whorl.models({"id": "m"}, apiKey=COUNTING)
    user = caller(PREFIX="mine")
    await asyncio.gather(user.ask(), user.ask())
    assert sent(model) == ["mine-0123456789-1"] * 2
    model.otherwise = lambda asked: (
        error(401, "Expired") if asked.headers["Authorization"].endswith("-1") else "ok"
    )
    assert [each.fault for each in await asyncio.gather(*(user.ask() for _ in range(5)))] == [None] * 5
    assert (whorl.root / "user" / "runs").read_text() == "\n\n"
    assert {"mine-0123456789-1", "mine-0123456789-2"} <= user.catalog.secrets


@pytest.mark.parametrize(("written", "requests"), [(COUNTING, 2), ("!echo same", 1), ("plain", 1)])
async def test_a_refusal_stands_unless_a_new_key_cures_it(caller, whorl, model, written, requests):
    whorl.models({"id": "m"}, apiKey=written)
    model.otherwise = error(401, "No")
    assert ((await caller().ask()).fault.kind, len(model.requests)) == ("credentials", requests)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("!echo Vault is sealed >&2; exit 3", "failed with exit code 3: Vault is sealed."),
        ("!echo sk-half; echo sk-half is stale >&2; false", r"code 1: \[redacted key\] is stale"),
        ("!cat", "printed nothing"),
        ("!echo a\0b", "no shell takes"),
        ("!no-such-program", "exit code 127"),
    ],
)
async def test_a_command_that_fails_is_a_missing_key(caller, whorl, written, words):
    whorl.models({"id": "m"}, apiKey=written)
    with pytest.raises(MissingKey, match=words):
        await caller().choose()


async def test_a_slow_command_leaves_the_loop_free_and_dies_with_its_caller(caller, whorl):
    whorl.models({"id": "m"}, apiKey="!sleep 999 & echo $! > pid; wait")
    choosing, path = asyncio.create_task(caller().choose()), whorl.home / "pid"
    pid = int(await asyncio.to_thread(eventually, lambda: path.exists() and path.read_text()))
    choosing.cancel()
    await asyncio.wait([choosing])
    eventually(lambda: not alive(pid))


async def test_a_command_has_a_deadline(whorl):
    with pytest.raises(MissingKey, match=r"did not finish in 0\.1 s"):
        await command.run("sleep 999", whorl.env, whorl.home, "the key", timeout=0.1)


async def test_a_command_may_leave_an_agent_running(whorl):
    pid = int(await command.run("sleep 999 & echo $!", whorl.env, whorl.home, "the key"))
    assert alive(pid)
    os.kill(pid, 9)


async def test_only_the_chosen_providers_command_runs(caller, whorl):
    whorl.models({"id": "m"})
    store(whorl, groq="!touch ran; echo key")
    await (user := caller()).ask()
    await user.catalog.search()
    assert not (whorl.home / "ran").exists()


async def test_the_variables_that_hold_keys_are_known(caller, whorl):
    whorl.models(
        {"id": "m", "headers": {"X-Token": "Basic $GATE"}}, apiKey="MY_KEY", headers={"X-Team": "$TEAM"}
    )
    store(whorl, groq="$WORK_GROQ")
    names = caller().catalog.key_variables
    assert {"MY_KEY", "GATE", "WORK_GROQ", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"} <= names
    assert not names & {"TEAM", "PATH", "OLLAMA_HOST"}


def test_no_key_reaches_the_log_whatever_a_cell_prints(whorl, model, describe):
    places = ["flag", "described", "named", "stored", "foreign", "printed", "preset", "header"]
    keys = {place: f"sk-{place}-0123456789" for place in places}
    headers = {"Authorization": f"Bearer {keys['header']}", "X-Team": "team-blue-0123456789"}
    describe(
        mine={"baseUrl": model.url, "apiKey": keys["described"], "models": [{"id": "m"}]},
        named={"baseUrl": model.url, "apiKey": "NAMED_KEY", "models": [{"id": "m", "headers": headers}]},
        spare={"baseUrl": model.url, "apiKey": f"!echo {keys['printed']}"},
    )
    store(whorl, xai=keys["stored"], anthropic={"type": "oauth", "refresh": keys["foreign"]})
    whorl.env |= {"NAMED_KEY": keys["named"], "MISTRAL_API_KEY": keys["preset"]}
    (whorl.project / "leak").write_text(" ".join([*keys.values(), headers["X-Team"]]))
    model.script(run("print(open('leak').read())"), "done")
    finished = whorl("-p", "--api-key", keys["flag"], "--fallback-model", "spare/m", "go")
    log = whorl.logs()[0].read_text()
    assert finished.stdout == "done\n" and headers["X-Team"] in log
    assert [place for place, key in keys.items() if key in log] == []


async def test_another_programs_sign_in_is_never_used(caller, whorl):
    store(whorl, anthropic={"type": "oauth", "access": "theirs", "refresh": "theirs", "expires": 1})
    with pytest.raises(MissingKey):
        await caller().choose(provider="anthropic")


async def test_a_running_session_outlasts_a_half_edited_auth_json(caller, whorl, model):
    whorl.models({"id": "m"})
    store(whorl, mine="first")
    user = caller()
    (whorl.home / "auth.json").write_text('{"mine": "sec')
    await user.ask()
    store(whorl, mine="second")
    await user.ask()
    assert sent(model) == ["first", "second"] and "second" in user.catalog.secrets
