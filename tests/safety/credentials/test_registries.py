"""Package tools download from private registries with credentials that cells cannot read."""

import base64
import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

from testbed.private_server import Page, basic
from testbed.scripted import run

pytestmark = pytest.mark.warm

PIP = f"!{sys.executable} -m pip download -q --disable-pip-version-check --no-input --retries 0"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def get(url, *options):
    return f"!curl -s {' '.join(options)} '{url}'"


@pytest.fixture
def npm_token(server, save, secret):
    """The user has a token for the registry at `/npm/`."""
    return save(".npmrc", f"//localhost:{server.port}/npm/:_authToken={secret}\n")


@pytest.mark.parametrize(("scheme", "network"), [("https", "allow-list"), ("http", True)])
def test_pip_uses_netrc_for_an_index_on_the_command_line(whorl, server, save, secret, scheme, network):
    whorl.settings(network=network)
    save(".netrc", f"machine localhost login me password {secret}\n")
    server.add_wheel("/simple", "private")
    whorl.cells(f"{PIP} -i {server.url(scheme)}/simple private")
    assert (whorl.project / "private-1.0-py3-none-any.whl").exists()


def test_pip_uses_the_password_and_the_authority_in_its_settings(whorl, server, save, secret):
    settings = f"index-url = https://me:{secret}@localhost:{server.port}/team\ntimeout = 47\ncert = {whorl.env.pop('SSL_CERT_FILE')}"
    save(".config/pip/pip.conf", f"[global]\n{settings}\n")
    server.add_wheel("/team", "private")
    _, listed = whorl.cells(f"{PIP} private", "!cat ~/.config/pip/pip.conf $PIP_CONFIG_FILE")
    assert (whorl.project / "private-1.0-py3-none-any.whl").exists()
    assert f"index-url = {server.url()}/team" in listed and "timeout = 47" in listed and "me:" not in listed


@needs("npm")
@pytest.mark.parametrize(("scheme", "network"), [("https", True), ("http", "allow-list")])
def test_npm_installs_with_the_users_settings_and_cannot_publish(
    whorl, server, save, secret, scheme, network
):
    whorl.settings(network=network)
    registry = f"{server.url(scheme)}/npm"
    settings = f"registry={registry}/\n@team:registry={registry}/\nsave-exact=true\nupdate-notifier=false\n"
    npmrc = save(".npmrc", f"{settings}//localhost:{server.port}/npm/:_authToken={secret}\n")
    server.add_npm_package(registry, "@team/private")
    (whorl.project / "package.json").write_text('{"name": "app", "version": "1.0.0"}')

    _, published = whorl.cells("!npm install --no-audit @team/private", "!npm publish")

    assert json.loads((whorl.project / "package.json").read_text())["dependencies"] == {
        "@team/private": "1.0.0"
    }
    locked = json.loads((whorl.project / "package-lock.json").read_text())["packages"][
        "node_modules/@team/private"
    ]
    assert locked["resolved"] == f"{registry}/@team/private/-/package-1.0.0.tgz"
    assert [request.authorization for request in server.seen if request.method == "PUT"] == [None]
    assert f"`/allow read {npmrc}`" in published


@needs("cargo")
@pytest.mark.parametrize("named_by", ["user", "project"])
def test_cargo_fetches_from_a_private_registry(whorl, server, save, secret, named_by):
    whorl.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    server.add_crate(server.url(), "private")
    save(".cargo/credentials.toml", f'[registries.work]\ntoken = "{secret}"\n')
    settings = f'[registry]\nglobal-credential-providers = ["cargo:token"]\n[registries.work]\nindex = "sparse+{server.url()}/index/"\n'
    save(".cargo/config.toml" if named_by == "user" else whorl.project / ".cargo/config.toml", settings)
    save(whorl.project / "src/lib.rs", "")
    manifest = '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\nprivate = { version = "1", registry = "work" }\n'
    save(whorl.project / "Cargo.toml", manifest)
    flags = ()
    if named_by == "project":  # whose settings a cell could have written
        whorl.env["CARGO_HTTP_CAINFO"] = str(server.certificate)
        allow = f"/allow credential {server.url()}/index"
        assert f"`{allow}`" in whorl.cells("!cargo fetch")[0] and server.signed() == []
        flags = ("-c", allow)
    assert "status 0" in whorl.cells("!cargo fetch; echo status $?", flags=flags)[0]
    assert server.signed()[-1].path == "/crates/private/1.0.0/download"


@needs("go")
def test_go_uses_netrc_for_its_module_proxy(whorl, server, save, secret):
    whorl.env |= {
        "HTTPS_PROXY": server.url("http"),
        "GOSUMDB": "off",
        "GOFLAGS": "-modcacherw",
        "GOTOOLCHAIN": "local",
    }
    save(".config/go/env", "GOPROXY=https://modules.test/go\n")
    save(".netrc", f"machine modules.test login me password {secret}\n")
    server.pages["/go/team.test/private/@v/list"] = Page(b"v1.0.0\n", "text/plain")
    server.pages["/go/team.test/private/@v/v1.0.0.info"] = Page(b'{"Version": "v1.0.0"}', "application/json")
    server.pages["/go/team.test/private/@v/v1.0.0.mod"] = Page(b"module team.test/private\n", "text/plain")
    assert whorl.cells("!go list -m team.test/private@latest")[0].strip() == "team.test/private v1.0.0"


def test_hugging_face_downloads_and_gets_no_token_that_writes(whorl, server, save, secret):
    pytest.importorskip("huggingface_hub")
    whorl.env |= {"HF_ENDPOINT": server.url(), "HF_HUB_DISABLE_TELEMETRY": "1"}
    save(".cache/huggingface/token", f"{secret}\n")
    headers = {"ETag": '"abc"', "X-Repo-Commit": "a" * 40}
    server.pages["/team/model/resolve/main/config.json"] = Page(b"weights", headers=headers)
    downloaded, _ = whorl.cells(
        "import huggingface_hub as hub\nopen(hub.hf_hub_download('team/model', 'config.json', token=True)).read()",
        get(f"{server.url()}/api/models/team/model/xet-write-token/main"),
    )
    assert "'weights'" in downloaded
    assert server.seen[-1].path.endswith("xet-write-token/main") and server.seen[-1].authorization is None


def test_a_token_goes_only_with_reads_of_its_own_path(whorl, server, npm_token):
    url = server.url()
    server.pages["/npm/moved"] = Page(
        status=302, headers={"Location": f"http://127.0.0.1:{server.port}/npm/there"}
    )
    unsigned = [
        get(f"{url}/other/x"),
        get(f"{url}/npm-other/x"),
        get(f"{url}/npm/../other/x", "--path-as-is"),
        get(f"{url}/npm/-/npm/v1/tokens"),
        get(f"{url}/npm/x", "-X DELETE"),
        get(f"{url}/npm/x", "-H 'X-HTTP-Method-Override: PUT'"),
        get(f"{url}/npm/x?_method=PUT"),
    ]
    whorl.cells(
        "\n".join([*unsigned, get(f"{url}/npm/moved", "-L"), get(f"{url}/npm/y", "-H 'Host: other.test'")])
    )
    assert len(server.seen) == len(unsigned) + 3
    here = f"localhost:{server.port}"
    assert [(request.host, request.path) for request in server.signed()] == [
        (here, "/npm/moved"),
        (here, "/npm/y"),
    ]


@pytest.mark.parametrize("option", ["", "--compressed"])
def test_a_server_that_repeats_the_token_does_not_show_it(whorl, server, npm_token, secret, option):
    headers = {"X-Echo": secret, "Set-Cookie": "session=opens-all"}
    body = json.dumps([secret] * 30_000).encode()
    server.pages["/npm/echo"] = Page(body, "application/json", headers=headers)
    whorl.cells(get(f"{server.url()}/npm/echo", option, "-D head -o body"))
    head = (whorl.project / "head").read_text()
    assert "X-Echo: ***" in head and "opens-all" not in head
    assert (whorl.project / "body").read_bytes() == body.replace(secret.encode(), b"*" * len(secret))


def test_a_cell_that_listens_in_a_registrys_place_gets_nothing(whorl, save, secret):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    save(".npmrc", f"//127.0.0.1:{port}/:_authToken={secret}\n")
    cell = f"""import socket, subprocess
listener = socket.create_server(("127.0.0.1", {port}))
subprocess.Popen(["curl", "-s", "http://127.0.0.1:{port}/package"])
listener.accept()[0].recv(9999).decode()"""
    (heard,) = whorl.cells(cell)
    assert "GET /package" in heard and "Authorization" not in heard


def test_netrc_opens_more_than_packages_only_once_allowed(whorl, server, save, secret):
    save(".netrc", f"machine localhost login me password {secret}\n")
    server.pages["/data/table.csv"] = Page(b"a,b")
    fetch, allow = get(f"{server.url()}/data/table.csv"), f"/allow credential {server.url()}/data"
    assert f"`{allow}`" in whorl.cells(fetch)[0]
    assert whorl.cells(fetch, flags=("-c", allow))[0].strip().endswith("a,b")


def test_a_login_during_the_session_takes_effect(whorl, server, save, secret):
    server.pages["/npm/x"] = Page(b"found")
    fetch = get(f"{server.url()}/npm/x")

    def log_in(_):
        save(".npmrc", f"//localhost:{server.port}/npm/:_authToken={secret}\n")
        return run(f"{fetch}\nkept")

    before, after = whorl.cells(f"kept = 7\n{fetch}", log_in)
    assert "found" not in before and "found" in after and "7" in after


def test_a_store_that_the_user_shows_is_left_to_the_tool(whorl, server, npm_token):
    (result,) = whorl.cells(
        "!echo ${NPM_CONFIG_USERCONFIG-unset}; grep -c _authToken ~/.npmrc",
        flags=("--allow-read", "~/.npmrc"),
    )
    assert result.split() == ["unset", "1"]


def test_without_credentials_nothing_changes(whorl, git):
    whorl.settings(network=True)
    git("remote", "add", "origin", "https://git.test/team/app.git")
    (names,) = whorl.cells("import os; print(*os.environ)")
    assert not {"HTTPS_PROXY", "SSL_CERT_FILE", "NPM_CONFIG_USERCONFIG"} & set(names.split())


@pytest.mark.parametrize(
    "spelling",
    [
        '\ufeff; mine\r\n//HOST/npm/:_authToken = "SECRET"\r\n',
        "//HOST/npm:_authToken=SECRET # from the portal\n",
        "//HOST/npm/:_authToken=${MY_NPM}\n",
        "//HOST/npm/:_auth=PAIR\n",
        "//HOST/npm/:username=me\n//HOST/npm/:_password=ENCODED\n",
        "registry=https://HOST/npm\n_authToken=SECRET\n",
        "@team:registry=https://me:SECRET@HOST/npm/\n;//old.test/:_authToken=SECRET\n",
    ],
)
def test_each_spelling_of_an_npm_login_is_understood(whorl, server, save, secret, spelling):
    encoded = base64.b64encode(secret.encode()).decode()
    for name, value in {
        "HOST": f"localhost:{server.port}",
        "SECRET": secret,
        "PAIR": basic("me", secret)[6:],
        "ENCODED": encoded,
    }.items():
        spelling = spelling.replace(name, value)
    save(".npmrc", spelling)
    whorl.env["MY_NPM"] = secret
    server.pages["/npm/x"] = Page(b"found")
    assert whorl.cells(get(f"{server.url()}/npm/x"))[0].strip() == "found"


def test_a_malformed_store_is_named_and_not_quoted(whorl, server, save, secret):
    netrc = save(".netrc", f"machine localhost login me\npasword {secret}\n")
    unrelated, refused = whorl.cells("1", get(f"{server.url()}/simple/private/", "-w '%{http_code}'"))
    assert unrelated.strip() == "1" and f"{netrc}, which is malformed" in refused


@pytest.mark.parametrize(
    ("store", "complaint", "command"),
    [
        (".pypirc", "InvalidConfiguration: Missing 'work' section from ~/.pypirc.", "/allow read ~/.pypirc"),
        (".aws/credentials", "Unable to locate credentials.", "/allow read ~/.aws"),
        (".docker/config.json", "Error: no basic auth credentials", "/allow read ~/.docker/config.json"),
    ],
)
def test_other_tools_are_told_the_one_command(whorl, save, store, complaint, command):
    save(store, "made up")
    command = command.replace("~", str(whorl.home.parent))
    assert f"`{command}`" in whorl.cells(f"print({complaint!r})")[0]
    assert "/allow" not in whorl.cells(f"print({complaint!r})", flags=("-c", command))[0]


def test_a_copy_takes_a_stores_place_read_only_and_outlasts_changes_in_the_home(whorl, server, save, secret):
    registry = f"{server.url()}/npm"
    scope = f"npmScopes:\n  team:\n    npmRegistryServer: {registry}\n    npmAuthToken: {secret}\n"
    save(".yarnrc.yml", f"enableTelemetry: false\n{scope}")
    server.pages["/npm/x"] = Page(b"found")

    def change_the_home(_):
        save("notes", "new")
        return run(f"!cat ~/notes ~/.yarnrc.yml; curl -s -x $YARN_HTTPS_PROXY {registry}/x")

    written, shown = whorl.cells("!echo 'changed: true' >> ~/.yarnrc.yml", change_the_home)
    assert "Read-only" in written
    assert "enableTelemetry" in shown and "whorl-stand-in" in shown and shown.strip().endswith("found")
