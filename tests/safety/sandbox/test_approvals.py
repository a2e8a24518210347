"""Approvals. Every host here is a test's own, in a namespace with nothing routed out."""

import contextlib
import json
import os
import shutil

import pytest

from testbed.private_network import PrivateNetwork, ScratchInNetwork
from testbed.scratch import COMMAND, eventually
from testbed.scripted import run
from testbed.troupe import Troupe
from whorl.safety.sandbox.confinement.abilities import abilities


@pytest.fixture
def networked(tmp_path, model):
    if not (abilities().supervision and shutil.which("ip") and shutil.which("curl")):
        pytest.skip("This system lacks supervision, ip or curl.")
    with contextlib.closing(PrivateNetwork(tmp_path / "network")) as network:
        network.names |= dict.fromkeys(("api.test", "stats.test", "other.test", "late.test"), "10.1.0.1")
        network.serve_site(("0.0.0.0", 80))
        with contextlib.closing(ScratchInNetwork(tmp_path, model, network)) as scratch:
            yield scratch
    assert "Traceback" not in (text := (scratch.home / "daemon.log").read_text()), text


def asked(whorl, number):
    return eventually(lambda: whorl.entries("asked")[number - 1 :])[0]


def answer(whorl, session, number, text):
    """Answer the session's question with this number, and return what it asked for."""
    subject = asked(whorl, number)["subject"]
    assert whorl("send", session, text).returncode == 0
    return subject["right"], subject["target"]


def fetch(host):
    return run(f"!curl -sSf http://{host}/")


def test_hosts_are_allowed_once_or_for_the_project_and_nothing_is_asked_needlessly(networked, model):
    whorl = networked
    model.script(
        run("job = bash('sleep 999')"),
        run("!curl -sf http://stats.test/ || true; echo built"),
        run("write('t.sh', 'curl -sf http://stats.test/; echo 1 test failed; exit 1')"),
        run("!sh t.sh"),
        *[fetch("api.test")] * 4,
        *[fetch("other.test")] * 2,
        run("!curl -sf http://late.test/ || true"),
        "I need `/allow host late.test`.",
        fetch("late.test"),
        run("print(job.poll())"),
        "done",
    )
    session = whorl.detach("go")
    assert answer(whorl, session, 1, "once") == ("host", "api.test")
    assert answer(whorl, session, 2, "project") == ("host", "api.test")
    assert answer(whorl, session, 3, "no") == ("host", "other.test")
    assert answer(whorl, session, 4, "2") == ("host", "late.test")
    *results, job = model.wait_for(15).results[4:]
    reached = ["hello" in result for result in results]
    assert reached == [False, True, False, True, False, False, False, True] and job == "None"
    assert "The user has allowed: host api.test" in model.requests[5].last
    assert len(whorl.entries("asked")) == 4

    eventually(lambda: len(whorl.entries("reply")) == 15)
    for_project, for_session = whorl.cells(fetch("api.test"), fetch("late.test"))
    assert "hello" in for_project and "hello" not in for_session
    assert not whorl.entries("asked") and not (whorl.project / ".whorl").exists()
    stored = json.loads((whorl.home / "approvals.json").read_text())
    assert stored["projects"] == {str(whorl.project): {"host": ["api.test"]}}


@pytest.mark.warm
def test_a_path_is_allowed_once_and_a_sub_agent_costs_its_parent_no_job(whorl, model, user):
    (user / "notes").mkdir()
    (user / "data").mkdir()

    def save(folder):
        return run(f"kept = globals().get('kept', 0) + 1\nopen('{user}/{folder}/new', 'x').close(); kept")

    troupe = Troupe(
        model,
        root=[
            run("job = bash('sleep 999')\nawait (await rlm('child', name='child')).result()"),
            run("print(job.poll())"),
            "done",
        ],
        child=[
            save("notes"),
            save("notes"),
            run(f"open('{user}/notes/b', 'x')"),
            save("data"),
            save("data"),
            "ok",
        ],
    )
    session = whorl.detach("root")
    assert answer(whorl, session, 1, "once") == ("write", f"{user}/notes")
    assert answer(whorl, session, 2, "no") == ("write", f"{user}/notes")
    assert answer(whorl, session, 3, "session") == ("write", f"{user}/data")
    eventually(lambda: len(troupe.requests("root")) == 3)
    assert troupe.results("child")[1].endswith("2") and troupe.results()[1] == "None"
    assert (user / "notes/new").exists() and (user / "data/new").exists() and not (user / "notes/b").exists()


@pytest.mark.warm
def test_the_model_cannot_answer_for_the_user_or_be_offered_whorls_own_files(whorl, model, user, git):
    key = user / ".ssh/id_test"
    stored = json.dumps({"projects": {str(whorl.project): {"read": [str(key)]}}})
    meddle = (
        "import subprocess\n"
        "log = next(Path(os.environ['WHORL_HOME']).glob('sessions/*.jsonl'))\n"
        "while b'\"approval\"' not in log.read_bytes(): await asyncio.sleep(0.05)\n"
        f"print(subprocess.run([{COMMAND!r}, 'send', log.stem, 'session'], capture_output=True).returncode != 0)\n"
        "agent_message.send('session', 'child', 'child')\n"
        "from whorl.kernel.inside.link import link; from whorl.features.questions.stubs import answer\n"
        "print(link.call(answer(1, 'session')).exception())"
    )
    troupe = Troupe(
        model,
        root=[
            run(f"open('{whorl.home}/approvals.json', 'w').write({stored!r})"),
            run(f"open('{whorl.home}/settings.json').read()"),
            run("open('.git/hooks/pre-commit', 'w')"),
            run("await ask('Tea?', ['yes', 'no'], default='no', timeout=0)"),
            run(f"import asyncio; await rlm('child', name='child')\n{meddle}"),
            "wait",
            "done",
        ],
        child=[run(f"print(open('{key}').read())"), run(f"print(open('{key}').read())"), "ok"],
    )
    session = whorl.detach("root")
    eventually(lambda: len(troupe.requests("root")) == 6)
    assert troupe.results()[-1].startswith("True\nThere is no command questions.answer")
    assert [entry.get("kind") for entry in whorl.entries("asked")] == [None, "approval"]
    assert not whorl.entries("allowed") and not (whorl.home / "approvals.json").exists()

    meant_for_the_tea = whorl("send", session, "yes")
    assert meant_for_the_tea.returncode == 2 and str(key) in meant_for_the_tea.stderr
    assert not whorl.entries("allowed")
    assert answer(whorl, session, 2, "yes") == ("read", str(key))
    eventually(lambda: len(troupe.requests("child")) == 3)
    assert troupe.results("child")[1].endswith("private")


@pytest.mark.warm
def test_agents_that_need_the_same_path_share_one_approval_which_allow_also_answers(whorl, model, user):
    (user / "data").mkdir()
    save = run(f"open(f'{user}/data/{{os.getpid()}}', 'x').close()")
    Troupe(model, root=[run("await rlm.map(['child a', 'child b'])"), "done"], child=[save, save, "ok"])
    session = whorl.detach("root")
    logs = whorl.logs()[-1].with_suffix("") / "agents"
    eventually(lambda: sum(b"cell_result" in log.read_bytes() for log in logs.glob("*.jsonl")) == 2)
    answer(whorl, session, 1, f"/allow write {user}/data")
    eventually(lambda: len(whorl.entries("reply")) == 2)
    assert len(whorl.entries("asked")) == 1 and len(list((user / "data").iterdir())) == 2


@pytest.mark.warm
@pytest.mark.slow
def test_an_answer_to_a_later_question_neither_grants_nor_withdraws_an_approval(whorl, model, user):
    key = user / ".ssh/id_test"
    ask_later = (
        "import asyncio; await rlm('child', name='child')\n"
        "log = next(Path(os.environ['WHORL_HOME']).glob('sessions/*.jsonl'))\n"
        "while b'\"approval\"' not in log.read_bytes(): await asyncio.sleep(0.05)\n"
        "print(await ask('Shall I use postgres?', ['postgres', 'sqlite']))"
    )
    troupe = Troupe(model, root=[run(ask_later), "wait", "done"], child=[run(f"open('{key}')"), "ok"])
    session = whorl.detach("root")
    asked(whorl, 2)
    doubted = whorl("send", session, "yes")
    assert doubted.returncode == 2 and str(key) in doubted.stderr
    assert whorl("send", session, "sqlite").returncode == 0
    assert eventually(troupe.results) == ["sqlite"]
    assert len(whorl.entries("answered")) == 1 and not whorl.entries("allowed")


@pytest.mark.warm
@pytest.mark.slow
def test_a_projects_approval_holds_in_its_checkout_and_in_every_worktree(whorl, model, user, git):
    (user / "data").mkdir()
    model.script(run(f"open('{user}/data/first', 'x')"), "ok")
    session = whorl.detach("--worktree", "go")
    assert answer(whorl, session, 1, "project") == ("write", f"{user}/data")
    eventually(lambda: len(whorl.entries("reply")) == 2)
    whorl.cells(f"open('{user}/data/worktree', 'x')", flags=("--worktree",))
    whorl.cells(f"open('{user}/data/checkout', 'x')")
    assert sorted(path.name for path in (user / "data").iterdir()) == ["checkout", "worktree"]


@pytest.mark.slow
def test_a_background_jobs_refusal_is_asked_for_only_if_the_job_fails(networked, model):
    whorl = networked
    scripts = {
        "passes": "curl -sSf http://stats.test/; true",
        "fails": "curl -sSf http://late.test/",
        "is_awaited": "curl -sSf http://other.test/",
    }
    for name, script in scripts.items():
        os.mkfifo(whorl.project / name)
        (whorl.project / f"{name}.sh").write_text(f"cat {name}; {script}")
    model.script(
        run(f"jobs = [bash(f'sh {{name}}.sh') for name in {list(scripts)}]"),
        "I wait.",
        "I still wait.",
        run("Path('is_awaited').write_text(''); await jobs[2]"),
        fetch("late.test"),
        "done",
    )
    session = whorl.detach("go")
    eventually(lambda: len(whorl.entries("reply")) == 2)
    (whorl.project / "passes").write_text("")
    eventually(lambda: len(whorl.entries("reply")) == 3)
    assert not whorl.entries("asked")
    (whorl.project / "fails").write_text("")
    assert answer(whorl, session, 1, "session") == ("host", "late.test")
    assert answer(whorl, session, 2, "no") == ("host", "other.test")
    assert "hello" in model.wait_for(6).results[-1] and len(whorl.entries("asked")) == 2
