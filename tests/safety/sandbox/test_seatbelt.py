"""The profile for macOS. On Linux a model of Seatbelt reads it, and must agree with the real sandbox."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest

from testbed.hosted import hosted
from whorl.kernel import confined
from whorl.kernel.frames import Confinement, Start
from whorl.safety.sandbox.confinement import seatbelt
from whorl.safety.sandbox.confinement.abilities import Abilities, abilities
from whorl.safety.sandbox.confinement.entering import enter
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, READ, WRITE
from whorl.safety.sandbox.confinement.seatbelt import Profile
from whorl.safety.sandbox.feature import Sandbox
from whorl.safety.sandbox.options import for_worktrees

on_a_mac = pytest.mark.skipif(sys.platform != "darwin", reason="Only macOS has Seatbelt.")

ODD = 'a "b") (allow default) ;\\ [x]*+é\n'
OPERATIONS = {"read": "file-read-data", "write": "file-write-data", "create": "file-write-create"}
OPERATIONS["move"] = "file-write-unlink"
TRY = """
import json, os, socket, sys
def attempt(deed, path):
    try:
        if deed == "read":
            open(path).read()
        elif deed == "move":
            os.rename(path, path + "-aside")
            os.rename(path + "-aside", path)
        elif deed == "connect":
            socket.create_connection(("127.0.0.1", int(path))).close()
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.close(os.open(path, os.O_WRONLY | (os.O_CREAT if deed == "create" else 0)))
    except OSError:
        return False
    return True
print(json.dumps([attempt(*each) for each in json.loads(sys.argv[1])]))
"""


@pytest.fixture(autouse=True)
def _needs_a_full_sandbox():
    """These run on every system."""


class Model:
    """Reads a profile as Seatbelt is documented to: the last rule that matches decides."""

    def __init__(self, profile):
        self._parameters, stack = profile.parameters, [[]]
        for token in re.findall(r'#?"[^"]*"|[()]|[^\s()]+', profile.text):
            if token == "(":
                stack.append([])
            elif token == ")":
                finished = stack.pop()
                stack[-1].append(finished)
            else:
                stack[-1].append(token)
        ((version, *self._rules),) = stack
        assert version == ["version", "1"]

    def allows(self, operation, target, kind="REGULAR-FILE"):
        for verdict, *parts in reversed(self._rules):
            names = [part for part in parts if isinstance(part, str)]
            filters = [part for part in parts if isinstance(part, list)]
            applies = any(re.fullmatch(name.replace("*", ".*"), operation) for name in names)
            matches = (self._matches(condition, str(target), kind) for condition in filters)
            if (applies or names == ["default"]) and (not filters or any(matches)):
                return {"allow": True, "deny": False}[verdict]
        raise AssertionError("The profile has no default.")

    def _matches(self, condition, target, kind):
        match condition:
            case ["require-all", *conditions]:
                return all(self._matches(inner, target, kind) for inner in conditions)
            case ["require-not", inner]:
                return not self._matches(inner, target, kind)
            case ["literal", path]:
                return target == self._text(path)
            case ["subpath", path]:
                return f"{target}/".startswith(self._text(path).rstrip("/") + "/")
            case ["regex", pattern]:
                return bool(re.search(self._text(pattern), target))
            case ["vnode-type", wanted]:
                return kind == wanted
            case ["local" | "remote", "unix-socket", inner]:
                return self._matches(inner, target, kind)
            case ["local" | "remote", "ip", address]:
                return kind == "ip" and self._text(address) in ("*:*", f"{target}:*")
            case ["global-name", *names]:
                return target in map(self._text, names)
        raise AssertionError(f"The model does not know {condition}.")

    def _text(self, expression):
        match expression:
            case ["param", name]:
                return self._parameters[self._text(name)]
            case ["regex-quote", inner]:
                return re.escape(self._text(inner))
            case ["string-append", *pieces]:
                return "".join(map(self._text, pieces))
        return expression.removeprefix("#")[1:-1]


def really(rules, deeds, pinned=(), network=True, **options):
    """Which deeds succeed in this system's own sandbox."""
    options |= {"rules": {os.fsencode(path): rule for path, rule in rules.items()}, "devices": []}
    options |= {"pinned": list(map(os.fsencode, pinned)), "network": network}
    options["namespaces"] = abilities().namespaces
    start = Start(
        "/", {}, "", "", confinement=Confinement("whorl.safety.sandbox.confinement.entering:enter", options)
    )
    command, given = confined.command(start, sys.executable, "-Ic", TRY, json.dumps(deeds))
    output = subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
    return dict(zip(deeds, json.loads(output), strict=True))


def test_the_profile_gives_the_verdicts_of_this_systems_sandbox(tmp_path):
    if sys.platform != "darwin" and not abilities().namespaces:
        pytest.skip("This system lacks user namespaces.")
    top = tmp_path.resolve() / ODD
    folders = {
        "home": READ,
        "home/keys": HIDE,
        "home/keys/public": GUARD,
        "home/keys/scratch": WRITE,
        "home/keys-not": None,
        "work": WRITE,
        "work-not": None,
        "work/free": None,
        "work/ci": None,
        "work/ci/cases": GUARD,
        "work/ci/cases/out": WRITE,
        "work/private": HIDE,
    }
    deeds = []
    for name in folders:
        (top / name).mkdir(parents=True)
        (top / name / "file").write_text("text")
        deeds += [(deed, f"{top}/{name}/file") for deed in ("read", "write", "move")]
        deeds += [("create", f"{top}/{name}/new"), ("move", f"{top}/{name}")]
    rules = {f"{top}/{name}": rule for name, rule in folders.items() if rule}
    for name, rule in (("work/settings", GUARD), ("work/token", HIDE), ("home/notes", WRITE)):
        (top / name).write_text("text")
        rules[f"{top}/{name}"] = rule
        deeds += [(deed, f"{top}/{name}") for deed in ("read", "write", "move")]
    pinned = [f"{top}/work/ci"]

    profile = Profile(rules, pinned)
    model = Model(profile)
    verdicts = {(deed, path): model.allows(OPERATIONS[deed], path) for deed, path in deeds}
    assert verdicts == really(rules, deeds, pinned)
    assert 20 < sum(verdicts.values()) < len(deeds) - 20
    assert str(tmp_path.name) not in profile.text and "(allow default)" not in profile.text


def test_what_is_hidden_need_not_exist_and_takes_in_sockets():
    model = Model(Profile({"/u": WRITE, "/u/.aws": HIDE}))
    for operation in ("file-read-data", "file-write-create", "file-link", "network-outbound"):
        assert not model.allows(operation, "/u/.aws/credentials")
        assert model.allows(operation, "/u/.awsome")
    for service in ("com.apple.SecurityServer", "com.apple.coreservices.launchservicesd"):
        assert not model.allows("mach-lookup", service)
    assert not model.allows("appleevent-send", "")


WAYS_OUT = [
    *(".git", ".git/config", ".git/config.worktree", ".git/commondir", ".git/hooks", ".git/hooks/pre-commit"),
    *(".git/modules/a/config", ".git/modules/a/b/hooks/x", ".git/modules/a/modules/b/commondir"),
    *(".git/worktrees/w/commondir", ".git/worktrees/w/config.worktree", ".git/worktrees/w/modules/a/config"),
    *("sub/.git", "sub/deep/.git/config", "bare/HEAD", ".git/CommonDir", "other/.GIT", ".git/con\ufb01g"),
]
ORDINARY = [
    *(".git/HEAD", ".git/index.lock", ".git/objects/ab/cd", ".git/refs/heads/config", ".git/logs/HEAD"),
    *(".git/refs/heads/hooks/é", ".git/modules/a/HEAD", ".git/worktrees/w/index", ".gitignore"),
    *(".github/hooks/config", "config", "hooks/x", "src/head.js", "a.git", "xgit/config"),
]


def test_no_file_that_makes_git_run_a_program_can_be_written():
    work, apart = f"/{ODD}", "/main.git"
    rules = {work: WRITE, apart: WRITE, "/tmp": WRITE}

    def writable(rules, allowed=()):
        profile = Profile(rules, repositories=[work], git_folders=[apart], allowed_in_git=allowed)
        model = Model(profile)
        assert model.allows("file-write-create", "/tmp/clone/.git/config")
        assert model.allows("file-write-create", f"{apart}/HEAD")
        assert not model.allows("file-write-create", f"{apart}/commondir")
        return [name for name in WAYS_OUT + ORDINARY if model.allows("file-write-create", f"{work}/{name}")]

    assert writable(rules) == ORDINARY
    assert writable(rules | {f"{work}/.git": WRITE}) == ORDINARY
    assert writable(rules | {f"{work}/.git/config": WRITE}) == [".git/config", *ORDINARY]
    assert writable(rules, ["hooks"]) == [name for name in WAYS_OUT if "hooks" in name] + ORDINARY
    of_worktrees = [".git/worktrees/w/commondir", ".git/worktrees/w/config.worktree"]
    assert writable(rules, ["worktrees"]) == of_worktrees + ORDINARY


@pytest.mark.parametrize(
    ("network", "loopback_only", "reached"),
    [
        (False, False, []),
        (False, True, []),
        (True, True, ["localhost"]),
        (True, False, ["localhost", "host.invalid", "names"]),
    ],
)
def test_the_network_is_open_or_loopback_or_nothing(network, loopback_only, reached):
    model = Model(Profile({"/private": READ}, network=network, loopback_only=loopback_only))
    found = [host for host in ("localhost", "host.invalid") if model.allows("network-outbound", host, "ip")]
    if model.allows("network-outbound", "/private/var/run/mDNSResponder"):
        found.append("names")
    assert found == reached
    assert model.allows("network-inbound", "localhost", "ip") == network


@pytest.mark.skipif(sys.platform == "darwin", reason="Here the trial succeeds.")
def test_a_mac_on_which_the_trial_fails_is_unconfined():
    code = (
        "from whorl.safety.sandbox.confinement.abilities import abilities\n"
        "import sys; sys.platform = 'darwin'; print(abilities().confines)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


async def test_a_sessions_own_policy_reaches_the_profile(whorl, user, git, monkeypatch):
    remote, project = whorl.root / "tmp" / "remote.git", whorl.project
    git("init", "-q", "--bare", remote)
    git("remote", "add", "origin", remote)
    git("config", "core.hooksPath", ".husky")
    monkeypatch.setattr("whorl.safety.sandbox.confinement.abilities._found", Abilities(seatbelt=True))
    async with hosted(whorl) as session:
        start = session.agent.feature(Sandbox).confine(
            Start(str(project), {}, str(whorl.root / "overlay"), "")
        )
    entered = []
    monkeypatch.setattr(seatbelt, "restrict", entered.append)
    with monkeypatch.context() as mac:
        mac.setattr(sys, "platform", "darwin")
        for each in (start, for_worktrees(start)):
            enter(**each.confinement.options)
    kernel, own_git = map(Model, entered)

    new_worktree = project / ".git/worktrees/w/commondir"
    refused = [project / ".git/commondir", project / ".husky/pre-commit", remote / "hooks/update", user / "f"]
    permitted = [project / "new", project / ".git/HEAD", remote / "refs/heads/main", remote / "HEAD"]
    paths = [new_worktree, *refused, *permitted]
    assert [path for path in paths if kernel.allows("file-write-create", path)] == permitted
    assert [path for path in paths if own_git.allows("file-write-create", path)] == [new_worktree, *permitted]
    assert not kernel.allows("file-read-data", user / ".aws/credentials")


@on_a_mac
def test_seatbelt_guards_git_and_the_network(tmp_path):
    assert abilities().seatbelt
    work = tmp_path.resolve()
    for name in (".git/modules/a", ".git/worktrees/w"):
        (work / name).mkdir(parents=True)
    deeds = [("create", f"{work}/{name}") for name in WAYS_OUT[1:] + ORDINARY]
    verdicts = really({str(work): WRITE}, deeds, repositories=[bytes(work)])
    assert [path for (_, path), done in verdicts.items() if done] == [f"{work}/{name}" for name in ORDINARY]
    with socket.create_server(("127.0.0.1", 0)) as server:
        deed = ("connect", server.getsockname()[1])
        assert really({}, [deed], loopback_only=True) == {deed: True}
        assert really({}, [deed], network=False) == {deed: False}


@on_a_mac
def test_a_kernel_works_under_seatbelt(whorl, user, git):
    work, outside, key, later = whorl.cells(
        "!echo b >b && git add b && git commit -qm second && echo ok",
        "!touch ~/f",
        "!cat ~/.ssh/id_test",
        "import multiprocessing, os; multiprocessing.Lock(); len(os.openpty())",
    )
    assert (work, later) == ("ok", "2")
    assert "not permitted" in outside and "not permitted" in key
    assert "With Seatbelt, a trial could not write outside" in whorl("doctor").stdout
