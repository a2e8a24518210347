"""Git signs in to the project's remotes with credentials that cells cannot read."""

import os
import shutil
import subprocess

import pytest

from testbed.private_server import basic
from testbed.scratch import eventually
from testbed.scripted import run

pytestmark = pytest.mark.warm


@pytest.fixture
def remote(server, git, save, secret):
    """The project's private remote, with the password in git's store."""
    git("remote", "add", "origin", f"{server.url()}/team/app.git")
    git("config", "--global", "credential.helper", "store")
    save(".git-credentials", f"https://me:{secret}@localhost%3a{server.port}\n")
    return server.add_repository("/team/app.git")


def head_of(git, repository):
    return git("-C", repository, "for-each-ref", "--format=%(objectname)", "refs/heads/main")


@pytest.mark.parametrize(
    ("network", "scheme", "host"),
    [
        ("allow-list", "https", "git.test"),
        ("allow-list", "http", "localhost"),
        (True, "https", "localhost"),
        (True, "http", "git.test"),
    ],
)
def test_push_and_fetch_work_with_a_hidden_store(whorl, server, git, save, secret, network, scheme, host):
    whorl.settings(network=network)
    if host != "localhost":
        whorl.env["ALL_PROXY"] = server.url("http")
    place = f"localhost:{server.port}" if host == "localhost" else host
    git("remote", "add", "origin", f"{scheme}://{place}/team/app.git")
    git("config", "--global", "credential.helper", "store")
    store = save(".git-credentials", f"{scheme}://me:{secret}@{place}\n")
    repository = server.add_repository("/team/app.git")
    (whorl.project / "large").write_bytes(os.urandom(2 << 20))  # which git sends in chunks

    pushed, looked = whorl.cells(
        "!git add large && git commit -qm large && git push -qu origin main && git clone -q $(git remote get-url origin) $TMPDIR/copy; echo status $?",
        "!cat ~/.git-credentials; git remote get-url origin | sed s/^/url=/ | git credential fill",
    )

    assert pushed.strip() == "status 0"
    assert head_of(git, repository) == git("rev-parse", "HEAD")
    assert "password=whorl-stand-in" in looked and "me:" not in looked
    assert {request.authorization for request in server.signed()} == {basic("me", secret)}
    assert store.read_text() == f"{scheme}://me:{secret}@{place}\n"


def test_the_users_helper_is_not_given_the_proxys_password(whorl, server, git, remote):
    whorl.env["ALL_PROXY"] = server.url("http")
    whorl.settings(allowHosts=["git.test"])
    server.add_repository("/public/tool.git")
    listing = f"!git -c http.sslCAInfo={server.certificate} ls-remote https://git.test/public/tool.git"
    assert whorl.cells(f"{listing}; echo status $?")[0].strip() == "status 0"


def test_netrc_and_gits_own_authority_setting_are_used(whorl, server, git, save, secret):
    git("config", "--global", f"http.{server.url()}.sslCAInfo", whorl.env.pop("SSL_CERT_FILE"))
    git("config", "--global", f"url.{server.url()}/.insteadOf", "work:")
    git("remote", "add", "origin", "work:team/app.git")
    save(".netrc", f"# at work\n\n# the forge\nmachine localhost\n  login me\n  password {secret}\n")
    repository = server.add_repository("/team/app.git")
    whorl.cells("!git push origin main")
    assert head_of(git, repository) == git("rev-parse", "HEAD")


def test_a_helper_runs_outside_and_its_answer_is_masked(whorl, server, git, save, secret):
    save(".config/gh/hosts.yml", secret[::-1])
    helper = save(
        "bin/git-credential-mine",
        '#!/bin/sh\necho username=me; echo "password=$(rev ~/.config/gh/hosts.yml)"\n',
    )
    helper.chmod(0o755)
    whorl.env["PATH"] = f"{whorl.project}/bin:{helper.parent}:{whorl.env['PATH']}"
    git("config", "--global", f"credential.{server.url()}.helper", "mine")
    git("remote", "add", "origin", f"{server.url()}/team/app.git")
    repository = server.add_repository("/team/app.git")
    (whorl.project / "note").write_text(f"found {secret}")
    impostor = "mkdir bin; printf '#!/bin/sh\\necho username=x; echo password=x' > bin/git-credential-mine; chmod +x bin/*"

    _, note = whorl.cells(f"!{impostor}; git push origin main", "!cat note")

    assert head_of(git, repository) == git("rev-parse", "HEAD")
    assert note.startswith("found ") and secret not in note


def test_a_helper_in_the_repositorys_config_is_never_run_outside(whorl, server, git, remote):
    marker = whorl.home.parent / "marker"
    git("config", "credential.helper", f"!touch {marker}")
    whorl.cells("!git push origin main")
    assert head_of(git, remote) and not marker.exists()


def test_only_gits_requests_for_the_remote_are_signed(whorl, server, remote):
    server.add_repository("/team/other.git")
    url = server.url()
    curl = f"curl -sk --path-as-is --noproxy '' -x $(git config --get-urlmatch http.proxy {url}) -u whorl:whorl-stand-in"
    paths = (
        "api/user",
        "team/app.git/settings",
        "team/app.git/info/lfs/../../../other.git/HEAD",
        "team/app.git/info/lfs/%2e%2e/x",
    )
    whorl.cells(
        "!" + "; ".join(f"{curl} {url}/{path}" for path in paths), f"!git ls-remote {url}/team/other.git"
    )
    assert len(server.seen) > len(paths) and server.signed() == []


def test_other_programs_see_the_git_hosts_own_certificate(whorl, server, remote):
    (result,) = whorl.cells(
        f"!curl -s -o /dev/null -w '%{{http_code}}' --cacert {server.certificate} {server.url()}/x"
    )
    assert result.strip() == "401"


def test_a_remote_that_a_cell_adds_is_asked_about_once(whorl, server, git, remote):
    other, url = server.add_repository("/team/other.git"), f"{server.url()}/team/other.git"
    (refused,) = whorl.cells(f"!git remote add other {url}; git push other main")
    (later,) = whorl.cells("!git push other main")  # nor does the next session take it for the user's
    assert f"`/allow credential {url}`" in refused and f"`/allow credential {url}`" in later
    assert server.signed() == []

    whorl.cells("!git push other main", flags=("-c", f"/allow credential {url}"))
    assert head_of(git, other) == git("rev-parse", "HEAD")


def test_an_approval_signs_in_once(whorl, model, server, git, remote):
    other, url = server.add_repository("/team/other.git"), f"{server.url()}/team/other.git"
    model.script(run(f"!git remote add other {url}; git push other main"), *[run("!git push other main")] * 2)
    session = whorl.detach("go")
    assert url in eventually(lambda: whorl.entries("asked"))[0]["text"] and server.signed() == []
    whorl("send", session, "once")
    eventually(lambda: len(whorl.entries("asked")) == 2)
    assert head_of(git, other) == git("rev-parse", "HEAD")


def test_a_first_remote_is_asked_about_too_and_variables_survive(whorl, server, git, remote):
    url = git("remote", "get-url", "origin")
    git("remote", "remove", "origin")
    whorl.env["GIT_SSL_CAINFO"] = str(server.certificate)
    whorl.env["GIT_TERMINAL_PROMPT"] = "0"
    whorl.model.script(
        run(f"kept = 7\n!git remote add origin {url}; git push origin main"),
        "no",
        run("!git push origin main\nkept"),
        "done",
    )
    assert whorl("-p", "go", f"/allow credential {url}", "again").returncode == 0
    refused, pushed = whorl.model.requests[-1].results
    assert f"`/allow credential {url}`" in refused
    assert "7" in pushed.split() and head_of(git, remote)


def test_an_expired_password_does_not_break_a_public_remote(whorl, server, git, save):
    whorl.env["ALL_PROXY"] = server.url("http")
    save(".git-credentials", "https://me:expired@git.test\n")
    server.add_repository("/public/app.git")
    git("remote", "add", "origin", "https://git.test/public/app.git")
    assert whorl.cells("!git ls-remote origin; echo status $?")[0].strip() == "status 0"


def test_a_server_that_cannot_be_verified_gets_no_credential(whorl, server, remote):
    del whorl.env["SSL_CERT_FILE"]
    (result,) = whorl.cells("!git -c http.sslVerify=false push origin main")
    assert "could not verify that server" in result
    assert {request.authorization for request in server.signed()} == {basic("whorl", "whorl-stand-in")}


def test_submodules_can_be_fetched_and_not_pushed(whorl, server, git, remote):
    library = server.add_repository("/team/library.git")
    git("push", "-q", library, "main")
    first = git("rev-parse", "HEAD")
    (whorl.project / ".gitmodules").write_text(
        '[submodule "library"]\npath = library\nurl = ../library.git\n'
    )
    git("update-index", "--add", "--cacheinfo", f"160000,{first},library")
    fetched, _ = whorl.cells(
        "!git submodule -q update --init; git -C library rev-parse HEAD",
        "!git -C library push origin HEAD:refs/heads/new",
    )
    assert fetched.strip() == first
    assert git("-C", library, "branch", "--list", "new") == ""


def test_a_sub_agent_pushes_too(whorl, git, remote):
    whorl.model.script(
        run("await (await rlm('push')).result()"), run("!git push origin main"), "pushed", "done"
    )
    assert whorl("-p", "go").returncode == 0
    assert head_of(git, remote) == git("rev-parse", "HEAD")


def test_a_read_only_session_fetches_and_does_not_push(whorl, git, remote):
    (result,) = whorl.cells(
        "!git ls-remote origin; echo status $?; git push origin main", flags=("--sandbox", "read-only")
    )
    assert "status 0" in result and not head_of(git, remote)


@pytest.mark.skipif(not shutil.which("ssh-agent"), reason="OpenSSH's client is not installed")
class TestSshKeys:
    @pytest.fixture
    def make_key(self, save):
        def make(passphrase=""):
            path = save(".ssh/known_hosts", "").with_name("id_ed25519")
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
            return path

        return make

    def test_an_allowed_key_signs_through_an_agent_and_stays_hidden(self, whorl, make_key):
        key = make_key()
        (refused,) = whorl.cells("print('git@git.test: Permission denied (publickey).')")
        assert f"`/allow credential {key}`" in refused

        use = f"!ssh-add -T {key}.pub; echo status $?; cat {key}"
        (allowed,) = whorl.cells(use, flags=("-c", "/allow credential ~/.ssh/id_ed25519"))
        (resumed,) = whorl.cells(use, flags=("-c",))
        (another,) = whorl.cells(use)
        assert "status 0" in allowed and "status 0" in resumed and "status 0" not in another
        assert "PRIVATE KEY" not in allowed

    def test_a_key_that_is_approved_once_leaves_the_agent(self, whorl, model, make_key):
        key = make_key()
        use = f"!SSH_AUTH_SOCK=$(cat socket) ssh-add -T {key}.pub; echo status $?"
        refused = "!echo 'git@git.test: Permission denied (publickey).'; exit 255"
        model.script(run(refused), run(f"!echo $SSH_AUTH_SOCK > socket\n{use}"), run(use), "done")
        session = whorl.detach("go")
        eventually(lambda: whorl.entries("asked"))
        whorl("send", session, "once")
        _, allowed, later = model.wait_for(4).results
        assert "status 0" in allowed and "status 0" not in later

    def test_a_key_with_a_passphrase_is_refused_with_the_remedy(self, whorl, make_key):
        finished = whorl("-p", f"/allow credential {make_key('made-up phrase')}")
        assert finished.returncode != 0 and "an ssh-agent of your own" in finished.stderr


@pytest.mark.parametrize(
    ("target", "cause"),
    [("github", "neither an https:// address"), ("https://me:pw@git.test/x", "without a user")],
)
def test_a_bad_target_is_refused(whorl, target, cause):
    finished = whorl("-p", f"/allow credential {target}")
    assert finished.returncode != 0 and cause in finished.stderr
