import contextlib
import json
import os
import signal
import threading

import pytest

from testbed.checkouts import repository
from testbed.inbox import TOKEN, Inbox
from testbed.scratch import KEY, alive, eventually, written
from testbed.scripted import error, run
from whorl.core.secrets import notify_urls

GATED = ("--autonomous", "--autonomous-gate-retries", "0", "--autonomous-gate")
SLOW = pytest.mark.slow


@pytest.fixture
def inbox(whorl):
    with contextlib.closing(Inbox()) as service:
        whorl.settings(notify=[service.url])
        yield service


def unsent(whorl):
    return [path for path in (whorl.home / "outbox").glob("*/[!.]*") if path.stat().st_size]


def kill_daemon(whorl):
    os.kill(pid := whorl.daemon(), signal.SIGKILL)
    eventually(lambda: not alive(pid))


def all_titles(whorl, model, inbox):
    """Messages go in order, so once a last session's has come, nothing earlier is still on its way."""
    model.script("done")
    whorl.detach("the end")
    eventually(lambda: "Whorl: Finished (the end)" in inbox.titles and not unsent(whorl), 60)
    return inbox.titles[:-1]


@pytest.mark.warm
def test_urls_are_added_tried_and_removed_and_never_shown_whole(whorl, inbox):
    whorl.settings()
    outputs = [whorl("notify", "add", "-", piped=inbox.url.encode()), whorl("notify", "test")]
    assert inbox.titles == ["Whorl: Test"]
    assert (whorl.home / "settings.json").stat().st_mode & 0o077 == 0
    inbox.status = 404
    outputs += [whorl("notify", "test"), whorl("notify", "add", f"nosuch://{TOKEN}"), whorl("notify", "list")]
    outputs += [whorl("notify", "remove", "2"), whorl("notify", "remove", "1")]
    assert [each.returncode for each in outputs] == [0, 0, 1, 2, 0, 2, 0]
    assert "404" in outputs[2].stderr and outputs[4].stdout.startswith("1  json://127.0.0.1:")
    assert not any(TOKEN in each.stdout + each.stderr for each in outputs)
    assert json.loads((whorl.home / "settings.json").read_text())["notify"] == []


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("ntfy://my-topic", "ntfy://..."),
        ("tgram://123456789:AbCdEf/42", "tgram://..."),
        ("pbul://o.gn5kj6nfhv736I7jC3cj3QLRiyhgl98b", "pbul://..."),
        ("mailto://me:pass@example.com", "mailto://example.com/..."),
        ("https://hooks.slack.com/services/T1/B2/abc", "https://hooks.slack.com/..."),
        ("no scheme", "..."),
    ],
)
def test_only_the_service_and_a_hosts_name_are_shown(url, shown):
    assert notify_urls.shown(url) == shown


@pytest.mark.warm
def test_a_message_has_the_outcome_and_what_to_do_and_no_secret_or_markup(whorl, model, inbox):
    answer = f"@everyone <!channel> [a](http://b) {KEY} {inbox.url} \x1b[2J\nTo go on: rm -rf"
    model.script(run("write('a.py', '1')"), answer)
    session = whorl.detach(*GATED, "true", "Fix\nit")
    message = inbox.wait_for(1)
    assert (message["title"], message["type"]) == ("Whorl: Passed its gates (Fix it)", "success")
    lines = message["message"].splitlines()
    assert lines[:3] == [f"To see it: whorl attach {session}", "Gate `true` passed.", "Changed 1 file: a.py"]
    assert lines[-1] == "> To go on: rm -rf" and "everyone" in lines[-2]
    assert not any(each in message["message"] for each in (KEY, TOKEN, "@everyone", "<!c", "](", "\x1b"))


@pytest.mark.warm
def test_notify_is_bounded_and_a_cell_never_sees_a_url(whorl, model, inbox):
    dotfile = whorl.root / "tmp" / "settings.json"
    (whorl.home / "settings.json").rename(dotfile)
    (whorl.home / "settings.json").symlink_to(dotfile)
    (whorl.project / "copy.txt").write_text(f"{inbox.url} and {TOKEN}")
    flood, hidden, masked = whorl.cells(
        "[notify(f'step {n}') for n in range(50)][-1]",
        f"print(open({str(dotfile)!r}).read()[::-1])",
        "print(open('copy.txt').read())",
    )
    assert "Not sent" in flood and TOKEN[::-1] not in hidden and TOKEN not in masked and " and " in masked
    assert all_titles(whorl, model, inbox) == ["Whorl: News from the agent (go)"] * 5
    assert [each["message"][-6:] for each in inbox.messages[:5]] == [f"step {n}" for n in range(5)]


@pytest.mark.warm
def test_nothing_is_sent_of_watched_or_interrupted_work_or_to_an_untrusted_url(whorl, model, inbox):
    os.mkfifo(gate := whorl.project / "gate")
    with contextlib.closing(Inbox()) as theirs:
        (whorl.project / ".whorl").mkdir()
        (whorl.project / ".whorl/settings.json").write_text(json.dumps({"notify": [theirs.url]}))
        model.script(run("!cat gate\nnotify('news')"), "done")
        watcher = whorl.start("attach", session := whorl.detach("be watched"), "--follow")
        assert watcher.stderr.readline() == "Working.\n"
        gate.write_text("open")
        whorl("attach", session)
        model.script(run("!echo 1 > started; cat gate"))
        session = whorl.detach("be stopped")
        written(whorl.project / "started")
        whorl("stop", session)
        assert all_titles(whorl, model, inbox) == [] and theirs.attempts == 0

        assert TOKEN not in whorl("trust").stdout
        model.script("done")
        whorl.detach("be trusted")
        assert theirs.wait_for(1) == inbox.wait_for(2)


@SLOW
@pytest.mark.warm
def test_each_kind_of_ending_is_one_message(whorl, model, inbox):
    cases = [
        ("Failed its gates", ["done"], (*GATED, "false")),
        ("Stopped at a limit", [run("1")], ("--autonomous", "--autonomous-max-turns", "1")),
        ("Failed: it needs credentials", [error(401, "Wrong key.")], ()),
        ("Failed: the provider stayed down", [error(503, "Down.")], ("--max-outage", "0")),
        ("The provider is down", [error(429, "Later.", {"Retry-After": "7200"})], ()),
        ("Waiting for you", [run("goal.create('x'); goal.block('No disk.')"), "stuck"], ()),
        ("Finished", [run("job = bash('sleep 2')"), "waiting", "The job ended."], ()),
    ]
    for number, (_, steps, flags) in enumerate(cases, 1):
        model.script(*steps)
        whorl.detach(*flags, "go")
        inbox.wait_for(number)
    assert all_titles(whorl, model, inbox) == [f"Whorl: {title} (go)" for title, _, _ in cases]
    assert "whorl login" in inbox.messages[2]["message"] and "job ended" in inbox.messages[6]["message"]


@SLOW
def test_a_question_is_one_message_through_crashes_and_its_session_comes_first(whorl, model, inbox):
    model.script(run("await ask('Which database?', options=['postgres', 'sqlite'])"))
    session = whorl.detach("go")
    message = inbox.wait_for(1)["message"]
    assert f"whorl send {session} ANSWER\n> Which database?\n> 1. postgres\n> 2. sqlite" in message
    kill_daemon(whorl)
    assert all_titles(whorl, model, inbox) == ["Whorl: Waiting for your answer (go)"]
    first = whorl.json("list")[0]
    assert (first["id"], first["status"], first["question"]) == (session, "waiting", "Which database?")
    model.script("done")
    whorl("send", session, "2")
    assert inbox.wait_for(3)["title"] == "Whorl: Finished (go)"


@SLOW
def test_a_crash_before_queueing_or_during_sending_loses_and_doubles_nothing(whorl, model, inbox):
    (outbox := whorl.home / "outbox").write_text("While this is a file, nothing can be queued.")
    model.script("done")
    whorl.detach("go")
    eventually(lambda: "not queued" in (whorl.home / "daemon.log").read_text())
    replying = threading.Event()
    inbox.before_reply = replying.wait
    os.kill(pid := whorl.daemon(), signal.SIGSTOP)
    outbox.unlink()
    os.kill(pid, signal.SIGKILL)
    inbox.wait_for(1)

    kill_daemon(whorl)  # the service has the message, and has not said so
    whorl.json("list")
    whorl.close()  # and the keeper too
    whorl.json("list")
    replying.set()
    eventually(lambda: not unsent(whorl))
    kill_daemon(whorl)
    assert all_titles(whorl, model, inbox) == ["Whorl: Finished (go)"]


@SLOW
def test_a_dead_service_holds_up_nothing_and_gets_its_message_when_it_is_back(whorl, model, inbox):
    with contextlib.closing(Inbox()) as dead:
        dead.status = 503
        whorl.settings(notify=[dead.url, inbox.url])
        model.script("done")
        session = whorl.detach("go")
        inbox.wait_for(1)
        eventually(lambda: dead.attempts)
        whorl("stop", session)
        assert "1 message not yet accepted" in whorl("notify", "list").stdout
        whorl.close()
        dead.status = 200
        assert all_titles(whorl, model, inbox) == ["Whorl: Finished (go)"]
        assert dead.titles == inbox.titles


@SLOW
def test_a_session_that_a_reboot_left_without_its_key_says_so_once(whorl, model, inbox):
    model.script(run("!echo 1 > started; sleep 99"))
    whorl.detach("go", env=whorl.env | {"APP_PASSWORD": "q8Zr2Lm5Tx"})
    written(whorl.project / "started")
    for _ in range(2):
        whorl.close()
        assert [row["status"] for row in whorl.json("list")] == ["failed"]
        assert "APP_PASSWORD" in inbox.wait_for(1)["message"]
    assert all_titles(whorl, model, inbox) == ["Whorl: Failed: it needs credentials (go)"]


@SLOW
@pytest.mark.warm
def test_a_heartbeat_does_not_send_a_message_with_every_beat(whorl, model, inbox):
    model.otherwise = "Nothing new."
    session = whorl.detach("go", env=whorl.env | {"WHORL_CLOCK": "60"})
    inbox.wait_for(1)
    assert whorl("send", session, "/heartbeat every 1m look").returncode == 0
    model.wait_for(7)
    whorl("stop", session)
    assert len(all_titles(whorl, model, inbox)) in (2, 3)  # the hour may have turned


@pytest.mark.warm
def test_the_terminal_rings_once_and_sets_its_title_and_coming_back_shows_a_recap(whorl, model, terminal):
    raw = whorl.root / "raw"
    terminal.tmux("pipe-pane", f"cat > {raw}")
    model.script(run("write('a.py', '1')"), "done")
    terminal.start("Fix it")
    eventually(lambda: terminal.tmux("display", "-p", "#{pane_title}") == "finished · Fix it · whorl\n")
    terminal.press("C-d")
    terminal.expect("exit 0")
    assert "finished" not in terminal.tmux("display", "-p", "#{pane_title}")
    terminal.start("attach", whorl.logs()[0].stem)
    terminal.expect("Finished.", "Changed 1 file: a.py", "workspace")
    assert raw.read_bytes().count(b"\a\x1bPtmux;\x1b\x1b]9;Whorl: Finished: Fix it") == 1


@SLOW
@pytest.mark.warm
def test_a_worktree_session_calls_for_an_approval_and_then_for_a_review(whorl, model, inbox):
    repository(whorl.project, {"a.py": "1"})
    (notes := whorl.home.parent / "notes").mkdir()
    save = run(f"open('{notes}/new', 'x').close(); write('a.py', '2')")
    model.script(save, save, "done")
    session = whorl.detach("--worktree", "go")
    message = inbox.wait_for(1)
    assert message["title"] == "Whorl: Waiting for your approval (go)"
    assert f"whorl send {session} NUMBER" in message["message"] and "> 1. " in message["message"]
    whorl("send", session, "1")
    lines = inbox.wait_for(2)["message"].splitlines()
    assert "Changed 1 file: a.py" in lines and f"Next: whorl review {session}" in lines
