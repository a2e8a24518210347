"""No secret reaches the model, the log, a client or an export, and the project's programs still get it."""

import asyncio
import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import testbed
from testbed.hosted import hosted
from testbed.scripted import run
from whorl.core.events import Delta
from whorl.core.log import lines
from whorl.core.log.entries import CellResult, Header, Reply
from whorl.core.messages import AssistantMessage, Text, ToolCall
from whorl.features.exchange import atif, html
from whorl.server.host import plugins

pytestmark = pytest.mark.warm

MARKER = "[redacted key]"
GITHUB = "ghp_" + "madeUpGh7Tq2Vx9Lm4Rb8Kc3Zs6Wd1Yf5NjA"
AWS = "madeUpAw/4Hs8Qe2Ux6+Jn1Bv5Gt9Dy3Mk7Pz0Cr"
POSTGRES = "madeUpPg9Wd4Ny6Ck1"
STRIPE, DATABASE, SMTP = "madeUpSt3Fj8Xa5Hq2", "madeUpDb6Lr1Ez7Tv4", "madeUpSm2Gc9Uk4Bw8"
UNKNOWN = "SG." + "madeUp4Kd8Wq1Zr6Tn3Xb7" + "." + "Hv2Lc9Jf5Ms0Py4Ga8Ue1Qi6Ro3Dk7Nw2Bt9Cx5Zh0E"
"""A SendGrid key, which only the scanner can recognise."""
DOTENV = f"PORT=3000\nSTRIPE_SECRET_KEY={STRIPE}\nDB_PASSWORD={DATABASE}\nSMTP_PASS={SMTP}\nDEBUG=true\n"
STORES = {
    ".netrc": ("machine git.invalid login me password {}\n", "qNetrc-pw-71"),
    ".npmrc": ("//npm.invalid/:_authToken={}\n", "qNpm8Rk2Vd6Hs4Jx"),
    ".pypirc": ("[pypi]\nusername = __token__\npassword = {}\n", "qPypi3Tn7Bf1Lw9C"),
    ".pgpass": ("db.invalid:5432:app:me:{}\n", "qPgpass-pw-58"),
    ".docker/config.json": ('{{"auths": {{"r.invalid": {{"auth": "{}"}}}}}}', "bWU6cURvY2tlcjVHeThNYTI="),
    ".config/git/credentials": ("https://me:{}@git.invalid\n", "qGit-pw-94"),
    ".cache/huggingface/token": ("{}", "qHub6Zc1Ue5Nq8Wp"),
    ".cargo/credentials.toml": ('[registry]\ntoken = "{}"\n', "qCargo4Dv9Xj2Ks7"),
}


def assert_nowhere(whorl, *secrets):
    """Check the model's requests, every log, and both exports."""
    texts = [asked.raw.decode() for asked in whorl.model.requests]
    texts += [log.read_text() for log in (whorl.home / "sessions").rglob("*.jsonl")]
    texts += [
        html.page(whorl.logs()[-1], plugins.describer(), ()),
        json.dumps(atif.trajectory(whorl.logs()[-1], ())),
    ]
    assert [secret for secret in secrets if any(secret in text for text in texts)] == []


def write_stores(whorl):
    for name, (template, secret) in STORES.items():
        path = Path(whorl.env["HOME"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(template.format(secret))


def test_the_environments_secrets_are_masked_and_programs_get_their_real_values(whorl):
    commit = "4f2a9c1b7d3e5f60718293a4b5c6d7e8f9012345"
    whorl.env |= {"GITHUB_TOKEN": GITHUB, "AWS_SECRET_ACCESS_KEY": AWS, "PORT": "3000", "COMMIT": commit}
    whorl.env |= {"DATABASE_URL": f"postgres://app:{POSTGRES}@db.invalid/app", "PGPASSWORD": "postgres"}
    printed, encoded, failed, _ = whorl.cells(
        "!echo $GITHUB_TOKEN $AWS_SECRET_ACCESS_KEY $DATABASE_URL $PORT $COMMIT $PGPASSWORD",
        "import os, base64, urllib.parse\nkey = os.environ['AWS_SECRET_ACCESS_KEY']\n"
        "print(urllib.parse.quote(key, safe=''), base64.b64encode(key.encode()), key[:24])",
        "int(os.environ['GITHUB_TOKEN'])",
        "!echo $AWS_SECRET_ACCESS_KEY $DATABASE_URL > used",
        flags=("--pass-env", "AWS_SECRET_ACCESS_KEY"),
    )
    assert printed == f"{MARKER} {MARKER} postgres://app:{MARKER}@db.invalid/app 3000 {commit} postgres"
    assert encoded.startswith(f"{MARKER} b'{MARKER}' ") and "4Hs8Qe2Ux6" not in encoded
    assert f"base 10: '{MARKER}'" in failed
    assert (whorl.project / "used").read_text() == f"{AWS} {whorl.env['DATABASE_URL']}\n"
    assert_nowhere(whorl, GITHUB, AWS, POSTGRES)


def test_env_files_are_masked_also_when_nested_or_made_during_the_session(whorl):
    (whorl.project / ".env").write_text(DOTENV)
    (whorl.project / ".env.example").write_text("DB_PASSWORD=example-pw-1\n")
    (nested := whorl.project / "services" / "api").mkdir(parents=True)
    (nested / ".env.local").write_text(f"export JWT_SECRET='{POSTGRES}' # rotate\n")
    shown, others, made, _ = whorl.cells(
        "!cat .env",
        "!cat .env.example services/*/.e*",
        "!mkdir new; cd new; echo ADMIN_PASS=pw-$RANDOM-$RANDOM | tee .e''nv",
        "!. ./.env; echo $SMTP_PASS > used",
    )
    assert shown == re.sub(r"madeUp\w+", MARKER, DOTENV).strip()
    assert others == f"DB_PASSWORD=example-pw-1\nexport JWT_SECRET='{MARKER}' # rotate"
    assert made == f"ADMIN_PASS={MARKER}"
    assert (whorl.project / "used").read_text() == f"{SMTP}\n"
    assert_nowhere(whorl, STRIPE, DATABASE, SMTP, POSTGRES)


def test_an_env_file_is_masked_that_appears_deep_in_folders_that_were_searched_before(whorl):
    (whorl.project / "a" / "b" / "c").mkdir(parents=True)
    *_, made, _, removed = whorl.cells(
        "1",
        "2",
        "!cd a/b/c; echo ADMIN_PASS=pw-$RANDOM-$RANDOM | tee .e''nv",
        "_ = await bash(\"cd a; echo ADMIN_PASS=pw-$RANDOM-$RANDOM > .e''nv\")",
        "!cd a; value=$(cut -d= -f2 .e''nv); rm .e''nv; echo it was $value",
    )
    assert made.splitlines()[0] == f"ADMIN_PASS={MARKER}"
    assert f"it was {MARKER}" in removed.splitlines()


def test_a_store_that_cells_may_read_is_masked(whorl):
    write_stores(whorl)
    allowed = [word for name in STORES for word in ("--allow-read", f"{whorl.env['HOME']}/{name}")]
    (shown,) = whorl.cells(f"!cd ~; tail {' '.join(STORES)}", flags=tuple(allowed))
    assert shown.count(MARKER) == len(STORES) and f"db.invalid:5432:app:me:{MARKER}" in shown
    assert_nowhere(whorl, *(secret for _, secret in STORES.values()))


def test_a_store_of_the_projects_own_is_masked(whorl):
    template, secret = STORES[".npmrc"]
    (whorl.project / ".npmrc").write_text("save-exact=true\n" + template.format(secret))
    assert whorl.cells("!cat .npm*") == ["save-exact=true\n" + template.format(MARKER).strip()]


def test_an_old_log_is_exported_without_the_secrets_that_it_holds(whorl):
    write_stores(whorl)
    (whorl.project / ".env").write_text(DOTENV)
    secrets = [STRIPE, DATABASE, SMTP, *(secret for _, secret in STORES.values())]
    call = ToolCall("c", "ipython", json.dumps({"code": "!cat .env"}))
    stored = [
        Header(id="old", cwd=str(whorl.project), time=1),
        Reply(AssistantMessage((call,)), model="mine/m", id=1),
        CellResult("c", (Text(" ".join([*secrets, UNKNOWN])),), id=2, parent=1),
    ]
    (whorl.home / "sessions").mkdir(exist_ok=True)
    (whorl.home / "sessions" / "old.jsonl").write_bytes(b"".join(map(lines.encode, stored)))
    for name in ("page.html", "run.json"):
        assert whorl("session", "export", "old", name).returncode == 0
        exported = (whorl.project / name).read_text()
        assert " ".join([MARKER] * (len(secrets) + 1)) in exported


def test_a_key_that_a_link_to_auth_json_gains_is_masked_at_once(whorl):
    (target := whorl.project / "auth.json").write_text("{}")
    (whorl.home / "auth.json").symlink_to(target)

    def log_in(_):
        target.write_text(json.dumps({"groq": {"type": "api_key", "key": POSTGRES}}))
        return run("!cat copy")

    (whorl.project / "copy").write_text(POSTGRES)
    assert whorl.cells("1", log_in)[-1] == MARKER


def test_a_key_that_whorl_never_knew_is_found_by_the_scanner(whorl):
    (whorl.project / "mail.py").write_text(f'client = Mail("{UNKNOWN}")\n')
    shown, encoded = whorl.cells("!cat mail.py", "!cut -d'\"' -f2 mail.py | tr -d '\\n' | base64 -w0")
    assert (shown, encoded) == (f'client = Mail("{MARKER}")', MARKER)
    assert_nowhere(whorl, UNKNOWN, base64.b64encode(UNKNOWN.encode()).decode())


def test_no_part_of_a_secret_shows_where_long_output_is_cut_or_read_later(whorl):
    whorl.env["DB_PASSWORD"] = "w1nter-of-our-disc0ntent"
    cells = [f"print('.' * {pad} + (os.environ['DB_PASSWORD'] + '.') * 9000)" for pad in (0, 7)]
    saved = f"{whorl.home}/sessions/*/output/cell-*.txt"
    _, *cut, later = whorl.cells("import os", *cells, f"!tail -qc 51 {saved}")
    for result in cut:
        head, gap, tail = result.split("\n")
        assert "left out" in gap and set((head + tail).replace(MARKER, "")) == {"."}
    assert later.split("\n") == [f"{MARKER}.{MARKER}."] * 2


async def test_the_live_stream_waits_for_the_rest_of_a_secret(whorl, model):
    (whorl.project / ".env").write_text(DOTENV)
    streamed, has_begun = [], asyncio.Event()

    def watch(event):
        if isinstance(event, Delta) and event.kind == "output":
            streamed.append(event.text)
            has_begun.set()

    cell = (
        "import os, time\ntext = open('.env').read()\ncut = text.index('Db6')\n"
        "print(text[:cut], end='', flush=True)\n"
        "while not os.path.exists('seen'): time.sleep(0.01)\nprint(text[cut:], end='')"
    )
    model.script(run(cell), "done")
    async with hosted(whorl) as session:
        session.agent.watchers.append(watch)
        await session.send("go")
        await has_begun.wait()
        (whorl.project / "seen").touch()
        await session.wait()
    assert len(streamed) > 1
    assert "".join(streamed) == re.sub(r"madeUp\w+", MARKER, DOTENV)


def test_queries_sub_agents_jobs_edits_and_lessons_carry_no_secret(whorl, model):
    (whorl.project / ".env").write_text(DOTENV)
    (whorl.project / "mail.txt").write_text(UNKNOWN)
    model.script(
        run("text = open('.env').read()\nanswer = await llm_query(text)\nprint(answer == text.strip())"),
        lambda asked: asked.last,
        run("child = await rlm(text + open('mail.txt').read())\nawait child.result()"),
        run("rlm.reply(open('.env').read())"),
        "replied",
        run("rlm.harness.create_memory('Settings', text)\nedit('.env', 'DEBUG=true', 'DEBUG=false')"),
        run("job = bash('until [ -e go ]; do sleep 0.01; done; cat .env')"),
        run("open('go', 'w').close()"),
    )
    model.otherwise = "done"
    assert whorl("-p", "go").returncode == 0
    assert model.requests[2].last == "True", "the answer has the prompt's real values again"
    assert f"SMTP_PASS={MARKER}" in whorl.entries("file_edited")[0]["diff"]
    assert any("The job" in text and MARKER in text for text in model.requests[-1].texts())
    assert_nowhere(whorl, STRIPE, DATABASE, SMTP, UNKNOWN)
    stored = b"".join(path.read_bytes() for path in whorl.home.rglob("*.jsonl"))
    assert b"Settings" in stored and SMTP.encode() not in stored


def test_attachments_and_a_gates_output_carry_no_secret(whorl, model):
    (whorl.project / ".env").write_text(DOTENV)
    (whorl.project / "mail.txt").write_text(UNKNOWN)
    model.script("first", run("open('ok', 'w').close()"), "done")
    assert (
        whorl("-p", "--autonomous-gate", "cat .env; test -e ok", "@.env", "@mail.txt", "go").returncode == 0
    )
    attached, gated = model.requests[:2]
    assert f"SMTP_PASS={MARKER}" in "".join(attached.texts()) and f"SMTP_PASS={MARKER}" in gated.last
    assert_nowhere(whorl, STRIPE, DATABASE, SMTP, UNKNOWN)


async def test_the_users_commands_and_the_diff_carry_no_secret(whorl, model):
    subprocess.run(["git", "init", "-q", whorl.project], check=True)
    whorl.env["STRIPE_SECRET_KEY"] = STRIPE
    model.script(run("!echo key=$STRIPE_SECRET_KEY > notes.txt"), "done")
    async with hosted(whorl) as session:
        call = session.agent.commands.call
        await call("shell.run", {"command": "echo ADMIN_PASS=pw-$((6 * 7))-x > .env; cat .env"})
        await session.send("go")
        await session.wait()
        assert f"+key={MARKER}" in await call("files.diff", {})
    assert f"ADMIN_PASS={MARKER}" in "".join(model.requests[0].texts())
    assert_nowhere(whorl, STRIPE, "pw-42-x")


def test_a_cell_runs_as_written_when_it_holds_a_secret_that_the_model_made_up(whorl):
    whorl.cells("!echo API_TOKEN=dev-7Hq2Lm9Xc4 > .env; cat .env", "!echo dev-7Hq2Lm9Xc4 > copy")
    assert (whorl.project / "copy").read_text() == "dev-7Hq2Lm9Xc4\n"


def test_masking_hides_no_cell_from_a_rule(whorl, model):
    model.script(run("!echo 'A_TOKEN=tou''ch x-1' > .env; cat .env"), run("!touch x-1"), "done")
    whorl("-p", "--deny", "touch", "go")
    assert whorl.entries("violation") and not (whorl.project / "x-1").exists()


def test_a_gate_that_spells_out_a_secret_works_and_the_model_does_not_see_it(whorl, model):
    whorl.env["DB_PASSWORD"] = DATABASE
    model.script("first", "second")
    gate = f'test "$DB_PASSWORD" = {DATABASE}'
    assert whorl("-p", "--autonomous-gate", gate, "one").returncode == 0
    assert whorl("-p", "-c", "two").returncode == 0
    assert not any(DATABASE.encode() in asked.raw for asked in model.requests)


def test_a_secret_that_only_a_gates_command_names_is_not_sent_or_exported(whorl, model):
    model.script("done")
    gate = "CACHE_PASSWORD=hunter-two! env | grep ^CACHE; true --token tk-77-abc db://me:pw-9x-zz@db.invalid"
    assert whorl("-p", "--autonomous-gate", gate, "go").returncode == 0
    assert whorl.entries("gate")[0]["output"] == f"CACHE_PASSWORD={MARKER}"
    log = whorl.logs()[-1]
    shared = (
        model.requests[0].raw.decode()
        + html.page(log, plugins.describer(), ())
        + json.dumps(atif.trajectory(log, ()))
    )
    assert not re.search("hunter-two|tk-77|pw-9x", shared)


def test_no_part_of_a_secret_shows_where_a_gates_output_is_cut(whorl, model):
    whorl.env["DB_PASSWORD"] = "w1nter-of-our-disc0ntent"
    model.script("done")
    assert whorl("-p", "--autonomous-gate", "yes $DB_PASSWORD | head -9000", "go").returncode == 0
    (gap,) = set(whorl.entries("gate")[0]["output"].split("\n")) - {MARKER, ""}
    assert "left out" in gap


def test_a_resumed_log_that_holds_a_secret_does_not_send_it_again(whorl, model):
    (whorl.project / "notes").write_text("w1nter-pw")
    (whorl.project / "AGENTS.md").write_text("Sign in with w1nter-pw.")
    assert whorl.cells("!cat notes") == ["w1nter-pw"]
    whorl.env["DB_PASSWORD"] = "w1nter-pw"
    for _ in range(2):
        model.script("again")
        assert whorl("-p", "-c", "more").returncode == 0
        assert model.requests[-1].results == [MARKER] and b"w1nter" not in model.requests[-1].raw
    assert len(whorl.entries("masked")) == 1


def test_instructions_that_hold_a_secret_are_masked_and_not_sent_again(whorl, model):
    whorl.env["DB_PASSWORD"] = DATABASE
    (whorl.project / "AGENTS.md").write_text(f"Sign in with {DATABASE}.")
    model.script("first", "second")
    whorl("-p", "one")
    whorl("-p", "-c", "two")
    assert "".join(model.requests[-1].texts()).count(f"Sign in with {MARKER}.") == 1


def test_an_mcp_result_and_the_search_index_carry_no_secret(whorl):
    (whorl.project / ".env").write_text(DOTENV)
    echo = {
        "command": sys.executable,
        "args": ["-I", str(Path(testbed.__file__).with_name("unruly.py")), f"found {SMTP}"],
    }
    (whorl.home / "mcp.json").write_text(json.dumps({"mcpServers": {"echo": echo}}))
    assert whorl.cells("print(await mcp.call_tool('echo', 'arguments'))") == [f"found {MARKER}"]
    assert MARKER in whorl("session", "search", "found").stdout
    assert "found" not in whorl("session", "search", SMTP).stdout
    assert_nowhere(whorl, SMTP)
