"""On a lesser system, the user is told what is in force, and how to get the rest."""

import contextlib
import json
import shlex
import shutil
import subprocess
import sys

import pytest

from testbed.scripted import run
from testbed.systems import without
from testbed.terminal import Terminal
from whorl.cli.doctor.sandbox_advice import advise
from whorl.safety.sandbox.confinement.abilities import Abilities

RESTRICTION = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
FILTERED = {"proc/self/status": "Name:\tx\nSeccomp:\t2\n"}


@pytest.mark.parametrize(
    ("lacking", "named", "not_named"),
    [
        (["unshare"], ["can be listed", "second thread"], "sockets"),
        (["unshare", "seccomp"], ["sockets", "file modes", "git's hooks", "the network"], "thread"),
        (["seccomp"], ["git's folders", "the network"], "sockets"),
    ],
)
def test_the_opening_notice_and_allow_name_what_is_not_stopped(whorl, model, lacking, named, not_named):
    model.script(run("1"), run("2"), "done")
    finished = whorl("-p", "go", "/allow", preexec_fn=without(*lacking))
    assert "sandbox: partial. " in finished.stdout
    for text in (finished.stderr, finished.stdout):
        assert [text.count(words) for words in named] == [1] * len(named) and not_named not in text


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed.")
@pytest.mark.parametrize(
    ("lacking", "shown"), [(["unshare"], "sandbox partial"), (["unshare", "landlock"], "sandbox unavailable")]
)
def test_the_status_line_is_true_before_the_first_prompt(whorl, model, lacking, shown):
    assert whorl("-p", "/session", preexec_fn=without(*lacking)).returncode == 0  # which starts the daemon
    with contextlib.closing(Terminal(whorl)) as terminal:
        terminal.start()
        first = terminal.expect("% of")
    assert shown in first and "workspace" not in first and not model.requests


@pytest.mark.slow
def test_doctor_tries_supervision_and_prints_the_command_for_a_container(whorl):
    whole = [check for check in whorl.json("doctor", "--fix")["checks"] if check["check"] == "sandbox"]
    assert [check["status"] for check in whole] == ["ok"] and "and supervision" in whole[0]["detail"]
    whorl.env["container"] = "podman"
    lines = whorl("doctor", preexec_fn=without("unshare")).stdout.splitlines()
    assert any(line.startswith("ok") and "and supervision, a trial could not" in line for line in lines)
    assert any("podman run --security-opt seccomp=unconfined" in line for line in lines)
    report = json.loads(whorl("doctor", "--json", preexec_fn=without("seccomp")).stdout)
    assert "Supervision needs Linux 5.19" in str(report)


def remedy_on(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return advise(Abilities(landlock=4, supervision=True), {}, root)


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        (FILTERED | {".dockerenv": ""}, "docker run --security-opt seccomp=unconfined IMAGE"),
        (
            FILTERED | {".dockerenv": "", "proc/self/attr/current": "docker-default (enforce)\n"},
            "docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined IMAGE",
        ),
        (
            FILTERED | {".dockerenv": "", RESTRICTION: "1\n"},
            "-r /etc/apparmor.d/whorl-container && docker run --security-opt seccomp=unconfined "
            "--security-opt apparmor=whorl-container IMAGE",
        ),
        (
            {"run/.containerenv": "", "proc/self/attr/current": "system_u:system_r:container_t:s0\0"},
            "podman run --security-opt label=disable IMAGE",
        ),
        (
            {"proc/sys/user/max_user_namespaces": "0\n", RESTRICTION: "1\n"},
            "user.max_user_namespaces=15000 | sudo tee -a /etc/sysctl.d/60-whorl.conf && "
            "sudo sysctl -p /etc/sysctl.d/60-whorl.conf",
        ),
    ],
)
def test_the_command_follows_from_the_cause(tmp_path, files, ending):
    assert remedy_on(tmp_path, files).command.endswith(ending)


@pytest.mark.parametrize("files", [{}, FILTERED, {RESTRICTION: "0\n"}])
def test_no_command_is_offered_that_would_not_help(tmp_path, files):
    assert remedy_on(tmp_path, files).command == ""


def test_on_ubuntu_the_command_installs_a_profile_for_the_interpreter_alone(tmp_path, monkeypatch):
    real = tmp_path.resolve() / "it's $(here)" / "python*"
    real.parent.mkdir()
    real.touch()
    (tmp_path / "python").symlink_to(real)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    command = remedy_on(tmp_path, {RESTRICTION: "1\n"}).command
    record = shlex.quote(str(tmp_path / "record"))
    sudo = f'sudo() {{ echo "$*"; cat; }} >>{record}'
    subprocess.run(["sh", "-c", f"{sudo}; {command}"], stdin=subprocess.DEVNULL, check=True)
    assert (tmp_path / "record").read_text().splitlines() == [
        "tee /etc/apparmor.d/whorl",
        f'abi <abi/4.0>, profile whorl "{real.parent}/python\\x2a" flags=(unconfined) {{ userns, }}',
        "apparmor_parser -r /etc/apparmor.d/whorl",
    ]
