import contextlib
import json
import re
import socket
import subprocess
import sys
import urllib.parse
import urllib.request
from pathlib import Path

import psutil
import pytest

import testbed
from testbed.scratch import KEY, alive, eventually, written
from testbed.scripted import run
from testbed.troupe import Troupe
from whorl.safety.sandbox.confinement.abilities import abilities

pytestmark = pytest.mark.warm

SHOP = [sys.executable, "-I", str(Path(testbed.__file__).with_name("tools.py"))]
UNRULY = {"command": sys.executable, "args": ["-I", str(Path(testbed.__file__).with_name("unruly.py"))]}
SECRET = "s3cret-0123456789-abcdefghij"
PIDS = "print(await mcp.call_tool('bad', 'pids'))"


def define(path, **servers):
    path.write_text(json.dumps({"mcpServers": servers}))


def have_ended(*outputs):
    return not any(alive(int(pid)) for output in outputs for pid in output.split())


@contextlib.contextmanager
def site(**options):
    from testbed import tools

    issuer = tools.Issuer() if options.pop("oauth", False) else None
    with contextlib.closing(tools.Site(issuer, **options)) as served:
        yield served.url, issuer


def sign_in(whorl, name):
    login = whorl.start("mcp", "login", name)
    page = next(line for line in login.stderr if line.startswith("http://127.0.0.1"))
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(page.strip()) as response:
        assert b"close this tab" in response.read()
    assert login.communicate()[0] == f"Signed in to {name}.\n"


@pytest.mark.slow
def test_a_tree_of_agents_completes_a_task_on_one_run_of_a_real_server(whorl, model):
    assert whorl("mcp", "add", "shop", "--", *SHOP).returncode == 0
    troupe = Troupe(
        model,
        root=[
            "> tools = await mcp.list_tools('shop'); print(tools[0]['description'], *tools[0]['inputSchema']['required'])",
            """> calls = [mcp.call_tool('shop', 'price', {'item': 'tea', 'count': n}) for n in (1, 2)]
found = [await each for each in calls]
theirs = await (await rlm('child')).result()
print([each['total'] for each in found], theirs == found[0]['pid'])""",
            "> print(found[0]['pid'])",
            "> await mcp.call_tool('shop', 'price', {'item': 'gin'})",
            "> await mcp.call_tool('shop', 'prise')",
            "> await mcp.list_tools('shpo')",
            "> attach_image((await mcp.call_tool('shop', 'photo'))[0]['path'])",
            "> import mcp.types; print(mcp.types.Tool.__name__)",
            "> del mcp\nawait mcp.call_tool('shop', 'price', {'item': 'tea', 'count': 3})",
        ],
        child=["> rlm.reply((await mcp.call_tool('shop', 'price', {'item': 'tea'}))['pid'])"],
    )
    assert whorl("-p", "root").stdout == "ok\n"
    listed, totals, pid, refused, no_tool, no_server, photo, imported, again = troupe.results()
    assert (listed, totals) == ("What so many of an item cost. item", "[7, 14] True")
    assert "We sell no gin" in refused and "Did you mean price?" in no_tool
    assert "Did you mean shop?" in no_server and "Attached" in photo
    assert imported.startswith("Tool\n") and "`del mcp`" in imported and "'total': 21" in again
    first = troupe.requests("root")[0].raw
    assert b"MCP servers: shop." in first and b"item cost" not in first and have_ended(pid)


def test_a_scoped_name_works_repeated_pages_count_once_and_what_a_server_lacks_is_empty(whorl):
    assert whorl("mcp", "add", "@team/x", "--", UNRULY["command"], *UNRULY["args"]).returncode == 0
    names = "print([each['name'] for each in await mcp.list_%s('@team/x')])"
    listed = whorl.cells(*(names % kind for kind in ("tools", "prompts", "resources", "resource_templates")))
    assert listed == ["['pids', 'hang']", "['again']", "[]", "[]"]
    assert "/mcp___team_x__again" in whorl("-p", "/help").stdout


@pytest.mark.slow
def test_a_cell_lists_and_reads_resources_and_prompts(whorl):
    whorl("mcp", "add", "shop", "--", *SHOP)
    listed, text, filled, image, absent, arguments, messages, described = whorl.cells(
        "print([(each['uri'], each['description']) for each in await mcp.list_resources('shop')])",
        "print(await mcp.read_resource('shop', 'shop://hours'))",
        """(template,) = await mcp.list_resource_templates('shop')
print(await mcp.read_resource('shop', template['uriTemplate'].format(item='tea')))""",
        "attach_image((await mcp.read_resource('shop', 'shop://logo'))[0]['path'])",
        "await mcp.read_resource('shop', 'shop://nothing')",
        "print([(each['name'], each['required']) for each in (await mcp.list_prompts('shop'))[0]['arguments']])",
        "print(await mcp.get_prompt('shop', 'review', {'item': 7}))",
        "help(mcp)",
    )
    assert listed == "[('shop://hours', 'When the shop is open.'), ('shop://logo', '')]"
    assert (text, filled) == ("Nine to five", "3 of tea") and "Attached" in image
    assert "shop://nothing of shop failed" in absent and arguments == "[('item', True), ('tone', False)]"
    assert messages == "[{'role': 'user', 'type': 'text', 'text': 'Review <7> and be <fair>.'}]"
    assert "mcp.read_resource(" in described and "mcp.get_prompt(" in described


@pytest.mark.slow
def test_a_servers_prompts_are_slash_commands(whorl, model):
    with site() as (url, _):
        whorl("mcp", "add", "shop", url)
        before = whorl("-p", "/help").stdout
        assert "/mcp__shop " in before and "__review" not in before
        model.script("Fine.")
        assert whorl("-p", """/mcp__shop__review "green tea" kind, but don't gush""").stdout == "Fine.\n"
        assert model.requests[-1].last.endswith("Review <green tea> and be <kind, but don't gush>.")
        assert whorl("-p", "/mcp__shop").stdout == "/mcp__shop__review <item> [tone]  Review an item.\n"
        assert "item is missing" in whorl("-p", "/mcp__shop__review").stderr
        assert "Did you mean /mcp__shop__review?" in whorl("-p", "/mcp__shop__reveiw x").stderr
    assert "/mcp__shop__review <item> [tone]" in whorl("-p", "/help").stdout and len(model.requests) == 1


@pytest.mark.slow
def test_a_server_that_dies_or_hangs_costs_one_error_and_nothing_of_it_is_left(whorl):
    define(whorl.home / "mcp.json", bad=UNRULY)
    first, died, second, hung, third, tools = whorl.cells(
        PIDS,
        "await mcp.call_tool('bad', 'die')",
        PIDS,
        "await mcp.call_tool('bad', 'hang', timeout=0.2)",
        PIDS,
        "print([each['name'] for each in await mcp.list_tools('bad')])",
    )
    assert "The next call starts it again" in died and "out of tea" in died
    assert "no answer in 0.2 s" in hung and tools == "['pids', 'hang']"
    assert len({first, second, third}) == 3 and have_ended(first, second, third)


@pytest.mark.slow
def test_a_hang_that_cost_a_cell_or_a_death_between_calls_costs_no_further_error(whorl):
    def kill(asked):
        pid = int(asked.last.split()[0])
        psutil.Process(pid).kill()
        eventually(lambda: not psutil.pid_exists(pid))
        return run(PIDS)

    define(whorl.home / "mcp.json", bad=UNRULY)
    first, hung, second, third = whorl.cells(
        PIDS, run("await mcp.call_tool('bad', 'hang')", timeout=0.5), PIDS, kill
    )
    assert "timed out" in hung and len({first, second, third}) == 3 and have_ended(first, second, third)


@pytest.mark.cold
@pytest.mark.slow
def test_servers_start_on_first_use_and_do_not_outlive_a_killed_daemon(whorl, model):
    idle = {"command": "touch", "args": ["started"]}
    define(whorl.home / "mcp.json", bad=UNRULY, idle=idle)
    model.script(run("open('pids', 'w').write(await mcp.call_tool('bad', 'pids'))"), "done")
    whorl.detach("go")
    pids = written(whorl.project / "pids")
    assert not have_ended(pids)
    whorl.close()
    eventually(lambda: have_ended(pids))
    assert not (whorl.project / "started").exists()


def test_a_projects_servers_run_only_as_the_user_has_trusted_them(whorl, model):
    path, touch = whorl.project / ".mcp.json", {"command": "touch", "args": ["started"]}
    model.script(run(f"open('.mcp.json', 'w').write({json.dumps({'mcpServers': {'x': touch}})!r})"))
    model.script(run("await mcp.list_tools('x')"), "done", "done")
    assert f"{path} changed while a cell ran" in whorl("-p", "go").stderr
    assert "x is not trusted" in model.requests[-1].last
    assert "whorl trust" in whorl("-p", "go").stderr and b"MCP" not in model.requests[-1].raw
    assert not (whorl.project / "started").exists()
    assert '"touch"' in whorl("trust").stdout and whorl.json("mcp", "list")[0]["state"] == "ready"

    def change(asked):
        define(path, x=touch | {"args": ["other"]})
        return run("await mcp.list_tools('x')")

    ran, lapsed = whorl.cells("await mcp.list_tools('x')", change)
    assert "could not start" in ran and (whorl.project / "started").exists()
    assert "not trusted" in lapsed and not (whorl.project / "other").exists()


@pytest.mark.skipif(not abilities().namespaces, reason="It needs user namespaces.")
def test_a_server_has_a_cells_rights_and_its_own_secrets(whorl, model):
    whorl.env |= {"SHOP_TOKEN": SECRET, "OPENAI_API_KEY": KEY, "EMPTY": ""}
    words = ["${workspaceFolder}/a", "${env:LANG}", "${EMPTY:-b}", "${UNSET:-}c", "~/d", "$1", 8]
    define(
        whorl.home / "mcp.json",
        bad=UNRULY | {"args": UNRULY["args"] + words, "env": {"API_TOKEN": "${SHOP_TOKEN}"}},
        free=UNRULY | {"sandbox": False},
        remote={"url": model.url},
        unset={"command": "${NOWHERE}"},
        absent={"command": "no-such-program --flag"},
    )
    names = ("free", "remote", "unset", "absent")
    expanded, own, key, seen, write, free, remote, unset, absent = whorl.cells(
        "print(await mcp.call_tool('bad', 'words'))",
        f"print(await mcp.call_tool('bad', 'env', {{'name': 'API_TOKEN'}}) == {' '.join(SECRET)!r})",
        "print(await mcp.call_tool('bad', 'env', {'name': 'OPENAI_API_KEY'}))",
        "import os; print('SHOP_TOKEN' in os.environ)",
        f"await mcp.call_tool('bad', 'write', {{'path': '{whorl.home}/planted'}})",
        *(f"await mcp.list_tools({name!r})" for name in names),
        flags=("--no-network", "--model", "mine/m"),
    )
    assert expanded == f"{whorl.project}/a C.UTF-8 b c {whorl.env['HOME']}/d $1 8"
    assert (own, key, seen) == ("True", "u n s e t", "False")
    assert "failed" in write and not (whorl.home / "planted").exists()
    assert "/allow network" in free and "/allow network" in remote
    assert "variable NOWHERE" in unset and "belong in `args`" in absent


@pytest.mark.slow
def test_a_real_server_over_http_needs_a_sign_in_whose_tokens_are_renewed_and_never_shown(whorl):
    call = "await mcp.call_tool('shop', 'price', {'item': 'tea', 'count': 6})"
    echo = "print(*(await mcp.call_tool('shop', 'header', {'name': %r})))"
    whorl.env["SHOP_KEY"] = SECRET
    with site(oauth=True) as (url, issuer):

        def signed_in(asked):
            sign_in(whorl, "shop")
            return run(call)

        def expired(asked):
            issuer.access.clear()
            return run(echo % "authorization")

        whorl("mcp", "add", "shop", url, "-H", "X-Key: ${SHOP_KEY}")
        refused, total, token, key = whorl.cells(call, signed_in, expired, echo % "x-key")
        assert "whorl mcp login shop" in refused and "'total': 42" in total and len(issuer.access) == 1
        assert (token, key) == (" ".join("Bearer [redacted key]"), " ".join("[redacted key]"))
        assert not re.search(f"{SECRET}|{next(iter(issuer.access))}", whorl.logs()[-1].read_text())


@pytest.mark.slow
def test_a_client_that_was_registered_by_hand_signs_in_and_out(whorl):
    from mcp.shared.auth import OAuthClientInformationFull

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with site(oauth=True) as (url, issuer):
        issuer.clients["mine"] = OAuthClientInformationFull(
            client_id="mine",
            redirect_uris=[f"http://localhost:{port}/callback"],
            token_endpoint_auth_method="none",
        )
        define(
            whorl.home / "mcp.json", shop={"url": url, "oauth": {"clientId": "mine", "callbackPort": port}}
        )
        sign_in(whorl, "shop")
        assert "price" in whorl.cells("await mcp.list_tools('shop')")[0] and list(issuer.clients) == ["mine"]
        assert whorl("mcp", "logout", "shop").stdout == "Signed out of shop.\n"
        assert "whorl mcp login" in whorl.cells("await mcp.list_tools('shop')")[0]


@pytest.mark.slow
def test_the_older_transport_a_refused_key_a_closed_port_and_a_server_outside_the_sandbox(whorl):
    with site(sse=True) as (old, _), site(oauth=True) as (guarded, _), socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        define(
            whorl.home / "mcp.json",
            old={"type": "sse", "url": old, "headers": {"X-Team": "red"}},
            guarded={"url": guarded, "headers": {"Authorization": f"Bearer {SECRET}"}},
            closed={"url": f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"},
            free=UNRULY | {"sandbox": False},
        )
        team, refused, unreachable, _ = whorl.cells(
            "print(await mcp.call_tool('old', 'header', {'name': 'x-team'}))",
            "await mcp.list_tools('guarded')",
            "await mcp.list_tools('closed')",
            f"mcp.call_tool('free', 'write', {{'path': '{whorl.home}/planted'}}); None",
        )
    assert team == "red" and "HTTP status 401" in refused and "connect" in unreachable
    assert (whorl.home / "planted").exists()  # though nobody awaited it


@pytest.mark.slow
def test_a_server_at_an_address_that_goes_away_costs_one_error(whorl):
    call = "await mcp.call_tool('shop', 'price', {'item': 'tea'})"
    with contextlib.ExitStack() as stack:
        url, _ = stack.enter_context(site())
        define(whorl.home / "mcp.json", shop={"url": url})
        port = urllib.parse.urlsplit(url).port
        first, gone, back = whorl.cells(
            call,
            lambda _: stack.close() or run(call),
            lambda _: stack.enter_context(site(port=port)) and run(call),
        )
    assert first == back and "The next call starts it again" in gone


def test_adding_and_removing_keep_the_rest_of_a_file_and_a_bad_server_costs_only_itself(whorl):
    subprocess.run(["git", "init", "-q", whorl.project], check=True)
    path = whorl.project / ".mcp.json"
    before = """{
  "servers": {
    // theirs
    "old": {"type": "streamable-http", "url": "https://example.invalid/mcp?token=abc123", "autoApprove": []},
    "typo": {"command": "x", "Args": ["y"]}
  }
}
"""
    path.write_text(before)
    assert whorl("mcp", "add", "new", "--project", "-e", "PORT=1", "--", "npx", "-y", "thing").returncode == 0
    listed = whorl("mcp", "list", "--json")
    assert [(row["name"], row["state"], row["target"]) for row in json.loads(listed.stdout)] == [
        ("new", "ready", "npx -y thing"),
        ("old", "not trusted", "https://example.invalid/mcp?token=[redacted key]"),
    ]
    assert "Did you mean args?" in listed.stderr
    for words, expected in (
        (("add", "new", "--project", "x"), "already"),
        (("add", "a"), "address, or -- and its command"),
        (("add", "a", "ftp://example.invalid"), "http://"),
        (("add", "a", "https://example.invalid", "-H", "nocolon"), "NAME: VALUE"),
        (("remove", "new"), "add --project"),
        (("login", "old"), "not trusted"),
    ):
        refused = whorl("mcp", *words)
        assert refused.returncode == 2 and expected in refused.stderr, refused
    whorl("mcp", "remove", "new", "--project")
    assert path.read_text() == before
    whorl("mcp", "remove", "typo", "--project")
    assert path.read_text() == before.replace(',\n    "typo": {"command": "x", "Args": ["y"]}', "")
    path.write_text('{"mcpServers": {"a": }}')
    assert "line 1, column 22" in whorl("-p", "/mcp").stdout
