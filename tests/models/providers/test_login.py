"""`whorl login` and `whorl logout`, with keys."""

import asyncio
import fcntl
import json
import os
import pty
import termios

import pytest

from whorl.core.errors import MissingKey, UsageError
from whorl.core.home import Home
from whorl.models.credentials.accounts import Accounts

KEY = "sk-made-up-0123456789"


@pytest.fixture
def auth(whorl):
    return whorl.home / "auth.json"


@pytest.fixture
def accounts(whorl):
    return Accounts(Home(whorl.home), whorl.env)


def test_a_piped_key_is_stored_privately_used_and_forgotten(whorl, model, proxy, auth):
    whorl.env |= proxy.env
    finished = whorl("login", "groq", piped=f"\ufeff{KEY}\r\n".encode(), umask=0)
    assert (finished.stdout, finished.stderr, proxy.targets) == ("Logged in to groq.\n", "", [])
    assert json.loads(auth.read_text()) == {"version": 1, "groq": {"type": "api_key", "key": KEY}}
    assert auth.stat().st_mode & 0o777 == 0o600
    whorl.env["ANTHROPIC_API_KEY"] = "outranked"
    assert whorl("-p", "hi").stdout == "hello\n"
    assert (proxy.targets, model.requests[0].headers["Authorization"]) == (
        ["api.groq.com:443"],
        f"Bearer {KEY}",
    )
    assert whorl("logout").stdout == "Logged out of groq.\n" and KEY not in auth.read_text()


def test_at_a_terminal_it_asks_for_the_provider_and_hides_the_key(whorl, auth):
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    process = whorl.start("login", **terminal, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    shown = b""
    for prompt, answer in ((b"which provider? ", "anthropic"), (b"(hidden): ", KEY), (b"Logged in", "")):
        while prompt not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, f"{answer}\n".encode())
    assert process.wait() == 0 and KEY in auth.read_text()
    assert KEY.encode() not in shown and b"no browser sign-in that Anthropic offers" in shown
    os.close(ours)
    os.close(theirs)


async def test_a_command_is_stored_and_not_its_output(whorl, model, caller, auth):
    whorl.models({"id": "m"})
    finished = whorl("login", "mine", '!echo "$VAULT"', env=whorl.env | {"VAULT": KEY})
    assert "takes the place of the apiKey in models.json" in finished.stdout and KEY not in auth.read_text()
    await caller(VAULT="later").ask()
    assert model.requests[0].headers["Authorization"] == "Bearer later"


@pytest.mark.parametrize(
    ("arguments", "piped", "words"),
    [
        ("login", KEY, "Name a provider"),
        ("login antropic", KEY, "Did you mean anthropic?"),
        (f"login groq {KEY}", "", "at the prompt, or on stdin"),
        ("login anthropic --browser", "", "no browser sign-in that Anthropic offers"),
        ("logout groq", "", "Nothing is stored for 'groq'"),
    ],
)
def test_bad_usage_stores_nothing_and_shows_no_key(whorl, auth, arguments, piped, words):
    finished = whorl(*arguments.split(), piped=piped.encode())
    assert finished.returncode == 2 and words in finished.stderr
    assert KEY not in finished.stdout + finished.stderr and not auth.exists()


@pytest.mark.parametrize(
    ("written", "words"),
    [
        (" \n", "No key was given"),
        (f"export GROQ_API_KEY={KEY}", "no spaces"),
        (f"{KEY}\n{KEY}", r"U\+000A"),
        ("!exit 4", "exit code 4"),
        ("GROQ_API_KEY", "which is not set"),
    ],
)
async def test_what_is_no_key_leaves_the_old_one(accounts, auth, written, words):
    await accounts.store("groq", '"old"')
    with pytest.raises(UsageError, match=words):
        await accounts.store("groq", written)
    assert json.loads(auth.read_text())["groq"]["key"] == "old"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"xai": "a"\n"zai": "b"}', "auth.json, line 2"),
        ('{"version": 2}', "has version 2"),
        ('{"xai": 5}', "between quotes"),
        ('{"xai": {"type": "api_key"}}', "missing required field `key`"),
        ('{"xai": {"Key": "a"}}', "Did you mean key?"),
    ],
)
async def test_a_broken_file_is_named_and_never_overwritten(accounts, caller, auth, content, words):
    auth.write_text(content)
    with pytest.raises(UsageError, match=words):
        caller()
    with pytest.raises(UsageError, match=words):
        await accounts.store("groq", KEY)
    assert auth.read_text() == content


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
async def test_a_file_as_people_save_it_keeps_its_entries_and_its_link(accounts, whorl, auth, codec):
    real = whorl.root / "dotfile"
    real.write_bytes(
        '{\r\n// mine\r\n"xai": "a", "other": {"type": "oauth", "access": "b"},\r\n}'.encode(codec)
    )
    auth.symlink_to(real)
    await accounts.store("groq", KEY)
    kept = json.loads(real.read_text())
    assert (kept["xai"], kept["other"]["access"], kept["groq"]["key"]) == ("a", "b", KEY)
    assert auth.is_symlink() and real.stat().st_mode & 0o777 == 0o600


async def test_concurrent_writers_lose_nothing(accounts, whorl, describe, model):
    names = [f"p{number}" for number in range(12)]
    describe(**{name: {"baseUrl": model.url} for name in names})
    await asyncio.gather(*(asyncio.to_thread(asyncio.run, accounts.store(name, KEY)) for name in names))
    assert sorted(accounts.stored()) == sorted(names)


async def test_a_stored_key_does_not_follow_a_variable_that_came_later(accounts, whorl, caller, model):
    await accounts.store("openai", KEY)
    with pytest.raises(MissingKey, match="where OPENAI_BASE_URL points"):
        await caller(OPENAI_BASE_URL=model.url).choose()
    await caller(OPENAI_BASE_URL=model.url, OPENAI_API_KEY="the-gateways").ask()
    whorl.env["OPENAI_BASE_URL"] = model.url
    assert f"at {model.url} only" in await accounts.store("openai", "for-here")
    await caller().ask()
    assert [asked.headers["Authorization"] for asked in model.requests] == [
        "Bearer the-gateways",
        "Bearer for-here",
    ]
    with pytest.raises(MissingKey, match=r"not for https://api\.openai\.com"):
        await caller(OPENAI_BASE_URL="").choose()


def test_logout_wants_a_name_for_several_and_tells_of_a_key_that_is_left(whorl, auth):
    auth.write_text(json.dumps({"xai": KEY, "groq": KEY}))
    whorl.env["GROQ_API_KEY"] = KEY
    shown = whorl("login", "--json").stdout
    assert {each["provider"] for each in json.loads(shown) if each["keyFrom"]} == {
        "xai",
        "groq",
    } and KEY not in shown
    assert "Name one of xai, groq" in whorl("logout").stderr
    assert "still a key for it in GROQ_API_KEY" in whorl("logout", "--all").stdout
    assert json.loads(auth.read_text()) == {"version": 1}
