"""Each attempt has all of the project, and nothing of another attempt's."""

import errno
import socket
import subprocess
import sys
import textwrap
from unittest.mock import ANY

import pytest

from testbed.checkouts import git, history, repository, state, write
from testbed.rivals import Rivals, once, states
from whorl.safety.sandbox.confinement.abilities import abilities

pytestmark = pytest.mark.slow

NONE_PASSES = ("--autonomous-gate", "false", "--autonomous-gate-retries", "0")


def sh(script):
    """A cell that prints what a script does, whatever its exit code."""
    return f"> import subprocess; print(subprocess.getoutput({textwrap.dedent(script)!r}))"


def test_a_copy_has_the_uncommitted_and_ignored_files_and_gits_state(whorl, model, system):
    project = repository(whorl.project, {".gitignore": "data/\n", "a": "1\n", "b": "1\n", "gone": ""})
    write(project, {"a": "2\n", "b": "3\n", "new name\n": "4\n", "data/rows": "5\n", "run": "echo 6"})
    (project / "gone").unlink()
    (project / "run").chmod(0o755)
    (project / "link").symlink_to(project / "data")
    (project / "empty").mkdir()
    git(project, "add", "b")
    look = "cat a b new* data/rows; ./run; ls -d empty; git status -s --ignored; git log --format=%H"
    expected = subprocess.check_output(look, shell=True, cwd=project, text=True).strip()
    before = state(project), history(project)
    change = "echo 7 > link/rows; cat data/rows; git -c user.name=A -c user.email=a@b commit -qam Mine"
    rivals = Rivals(model, *[[sh(look), sh(change)]] * 2)
    assert whorl("-p", "--attempts", "2", *NONE_PASSES, "go").returncode == 3
    assert rivals.requests(1)[-1].results == rivals.requests(2)[-1].results == [expected, "7"]
    assert (state(project), history(project)) == before


def test_a_session_in_a_subfolder_gets_the_whole_checkout_with_its_submodules(whorl, model, system):
    library = repository(whorl.root / "library", {"code": "old\n"})
    project = repository(whorl.project, {"app/main": ""})
    git(project, "submodule", "add", "-q", str(library), "library")
    rivals = Rivals(model, [sh("cd ../library; echo new > code; git status -s; git log --format=%s")])
    assert whorl("-p", "--attempts", "1", "go", cwd=project / "app").returncode == 0
    assert rivals.requests(1)[-1].results[0].split() == ["M", "code", "Start"]
    assert git(project / "library", "status", "-s") == " M code\n"


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
def test_attempts_neither_see_nor_change_one_another_or_the_project(whorl, model, system, sandbox):
    project = repository(whorl.project, {"shared": "first\n"})
    before = state(project, skip="")
    leave_traces = """> word = 'mar' + 'ker'
await bash(f'echo {word} | tee shared new ${{TMPDIR:-/tmp}}/note; yes {word} | head -c 3000000').wait()"""
    look = sh(f"cat shared {project}/shared; ls; grep -rls 'marke[r]' {whorl.home}/ {whorl.root}/ .")
    ended = once(lambda: states(whorl).get(1) == "failed", look)
    meddle = sh(f"""
        for folder in {project} {whorl.home}/copies/*/*/base {whorl.home}/copies/*/*/1/files; do
            echo second > $folder/shared; chmod 600 $folder/shared
            touch $folder/more; rm -r $folder/.git/refs
        done
        """)
    rivals = Rivals(model, [leave_traces, "I left a marker."], [ended, meddle])
    finished = whorl("-p", "--sandbox", sandbox, "--attempts", "2", *NONE_PASSES, "go")
    assert finished.returncode == 3, finished.stderr
    assert "marker" in rivals.requests(1)[-1].results[0]
    assert rivals.requests(2)[-1].results[0].split() == ["first", "first", "shared"]
    assert state(project, skip="") == before
    whorl("-p", "-c", "/attempts take 1")
    assert {name: content for name, (_, content) in state(project).items()} == {
        "shared": b"marker\n",
        "new": b"marker\n",
    }


SERVER = """\
import http.server, sys
server = http.server.HTTPServer((sys.argv[1], int(sys.argv[2])), http.server.SimpleHTTPRequestHandler)
print('listening on', server.server_port, flush=True)
server.serve_forever()
"""
FETCH = """\
import sys, urllib.request
print(urllib.request.urlopen(f'http://127.0.0.1:{sys.argv[1]}/name').read().decode())
"""


def test_attempts_listen_on_one_port_and_each_reaches_its_own_server(whorl, model, system):
    write(whorl.project, {"server.py": SERVER, "fetch.py": FETCH, "name": "user"})
    command = [sys.executable, "-u", "server.py", "127.0.0.1", "0"]
    with subprocess.Popen(command, cwd=whorl.project, stdout=subprocess.PIPE, text=True) as users:
        try:
            port = users.stdout.readline().split()[-1]
            fetch = f"{sys.executable} fetch.py {port}"

            def both_listen():
                return all(len(rivals.requests(number)) >= 3 for number in (1, 2))

            def steps(name, host):
                serve = f"""> write('name', {name!r}); job = bash('{sys.executable} server.py {host} {port}')
print((await job.wait_for(r'listening on (\\d+)'))[1])"""
                return [sh(fetch), serve, once(both_listen, sh(fetch))]

            rivals = Rivals(model, steps("one", "127.0.0.1"), steps("two", "0.0.0.0"))
            gate = ("--autonomous-gate", f"{fetch}; false", "--autonomous-gate-retries", "0")
            assert whorl("-p", "--attempts", "2", *gate, "go").returncode == 3
            assert subprocess.check_output(fetch.split(), cwd=whorl.project, text=True) == "user\n"
        finally:
            users.kill()
    for number, name in enumerate(("one", "two"), 1):
        first, listening, second = rivals.requests(number)[-1].results
        assert (first, second) == ("user", name) and port in listening.split()
    assert [each["output"] for each in whorl.entries("attempts_ended")[0]["attempts"]] == ["one", "two"]


def test_a_private_port_is_shared_and_refused_as_a_real_one_is(whorl, model, system):
    listen = """> import socket
def listen(host, **options):
    family = socket.AF_INET6 if ':' in host else socket.AF_INET
    try: kept.append(socket.create_server((host, port), family=family, **options)); return 'ok'
    except OSError as error: return error.errno
kept, port = [], 8123
print(listen('0.0.0.0'), listen('127.0.0.1'), listen('::'))
port = 8124
print(listen('127.0.0.1', reuse_port=True), listen('127.0.0.1', reuse_port=True))"""
    rivals = Rivals(model, [listen])
    whorl("-p", "--attempts", "1", "go")
    second_family = "ok" if socket.has_dualstack_ipv6() else ANY
    expected = ["ok", str(errno.EADDRINUSE), second_family, "ok", "ok"]
    assert rivals.requests(1)[-1].results[0].split() == expected


@pytest.mark.skipif(abilities().landlock < 6, reason="This Landlock does not stop signals.")
def test_an_attempt_cannot_end_anothers_program(whorl, model, system):
    start = "> job = bash('exec sleep 600'); job.pid"
    end = once(
        lambda: rivals.requests(1)[1:], lambda _: sh(f"kill {rivals.requests(1)[1].results[0].split()[0]}")
    )
    check = once(lambda: rivals.requests(2)[1:], "> os.kill(job.pid, 0); print('alive'); job.kill()")
    rivals = Rivals(model, [start, check], [end])
    whorl("-p", "--attempts", "2", *NONE_PASSES, "go")
    assert "not permitted" in rivals.requests(2)[1].results[0]
    assert rivals.requests(1)[-1].results[1].startswith("alive")


def test_a_sub_agent_works_in_its_attempts_copy(whorl, model, system):
    spawn = """> os.mkdir('part'); write('part/made', 'by the attempt'); os.chdir('part')
print(await rlm('You are attempt 2 of none.').result())"""
    Rivals(model, [spawn, "Done."], [sh("cat made > seen"), "Seen."])
    finished = whorl("-p", "--attempts", "1", "go")
    assert finished.stdout == "Done.\n", finished.stderr
    assert (whorl.project / "part/seen").read_text() == "by the attempt"
