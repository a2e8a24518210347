"""One real session with branches and sub-agents, as a page in Chromium and as a Harbor trajectory."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from testbed import extras
from testbed.browser import CHROMIUM, Browser
from testbed.scratch import KEY, Scratch
from testbed.scripted import ScriptedModel
from testbed.troupe import Troupe
from whorl.core.errors import UsageError
from whorl.core.log import lines
from whorl.core.log.entries import CellResult, Forked, Header, Input, Notice, Reply
from whorl.core.messages import AssistantMessage, Text, ToolCall
from whorl.features.exchange import atif, exporting, html, record
from whorl.features.exchange.keys import known_keys
from whorl.features.subagents import subagent_tree
from whorl.server.host import plugins

pytestmark = pytest.mark.xdist_group("export")

MARKUP = "</script><script>document.title = 'ran'</script><img src=x onerror=\"document.title = 'ran'\"><!--"
LATER_KEYS = {"auth.json": "stored-afterwards-1", "models.json": "gateway2pass", "env": "my own variable 3"}
LATER_KEYS |= {"mcp.json": "tracker4header", ".mcp.json": "projects5own"}
ANSWER = (
    f"The **total** is `12`.\n\n{MARKUP}\n\n![x](picture.png) [y](javascript:void(0))\n\n| a |\n|---|\n| 1 |"
)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The project has its page and its trajectory. Some keys became known only after it had run."""
    with (
        contextlib.closing(ScriptedModel()) as model,
        contextlib.closing(Scratch(tmp_path_factory.mktemp("export"), model)) as whorl,
    ):
        priced = {"id": "m", "input": ["text", "image"], "cost": {"input": 2, "output": 10}}
        whorl.models(priced)
        (whorl.project / "shop.py").write_text("def total(rows):\n    return max(rows)\n")
        root = [
            f"> for text in [{MARKUP!r}, *{list(LATER_KEYS.values())}]:  # show them\n    print(text)",
            "> edit('shop.py', 'max(rows)', 'sum(rows)')\nfrom PIL import Image\nImage.new('RGB', (90, 30), 'teal').save('a.png')\nattach_image('a.png')",
            "> h = await rlm('helper checks it', name='checker')\nawait h.result()",
            "> 1 / 0",
            ANSWER,
            lambda asked: f"About {asked.last}",
        ]
        helper = ["> await (await rlm('deep one', name='digger')).result()", "Checked."]
        Troupe(model, root=root, helper=helper, deep=["A needle, deep down."])
        said = (
            "root totals the rows",
            "/label answered",
            "the first way",
            "/tree answered",
            "the second way",
        )
        finished = whorl("-p", *said, "/name <b>rows", "/export page.html")
        assert finished.stdout.endswith(f"\nExported to {whorl.project}/page.html\n"), finished
        assert all(key in whorl.logs()[0].read_text() for key in LATER_KEYS.values())
        (whorl.home / "auth.json").write_text(json.dumps({"openai": LATER_KEYS["auth.json"]}))
        whorl.models(priced, headers={"X-Api-Key": LATER_KEYS["models.json"]})
        mine = {"url": model.url, "headers": {"Authorization": f"Bearer {LATER_KEYS['mcp.json']}"}}
        ours = {"command": "true", "env": {"DB_PASSWORD": LATER_KEYS[".mcp.json"]}}
        (whorl.home / "mcp.json").write_text(json.dumps({"mcpServers": {"mine": mine}}))
        (whorl.project / ".mcp.json").write_text(json.dumps({"mcpServers": {"ours": ours}}))
        whorl.env["SHOP_TOKEN"] = LATER_KEYS["env"]
        for name in ("page.html", "run.json"):
            assert whorl("session", "export", "<b>rows", name).stdout == f"{whorl.project / name}\n"
        yield whorl


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("Chromium is not installed.")
    with contextlib.closing(Browser(tmp_path_factory.mktemp("chromium"))) as opened:
        yield opened


def log_of(folder, *entries):
    rows = [replace(entry, id=number + 1, parent=number) for number, entry in enumerate(entries)]
    (path := folder / "log.jsonl").write_bytes(
        b"".join(map(lines.encode, [Header(id="a1", cwd="/", time=1), *rows]))
    )
    return path


@pytest.mark.slow
def test_the_page_shows_text_as_text_and_fetches_nothing(made, browser):
    browser.open(page := made.project / "page.html")
    assert browser.texts(".output")[0].startswith(MARKUP)
    assert MARKUP in browser.texts(".prose")[0]
    assert "![x](picture.png) [y](javascript:void(0))" in browser.texts(".prose")[0]
    assert browser.texts(".prose :is(strong, code, td)") == ["total", "12", "1"]
    assert (browser.evaluate("document.title"), browser.texts("h1")) == ("<b>rows", ["<b>rows"])
    assert browser.evaluate("document.scripts.length") == 2
    assert browser.evaluate("Promise.all([...document.images].map(i => i.decode().then(() => i.width)))") == [
        90
    ]
    assert (browser.texts(".keyword")[:2], browser.texts(".comment")) == (["for", "in"], ["# show them"])
    assert browser.texts(".removed, .added") == ["-    return max(rows)\n", "+    return sum(rows)\n"]
    assert "ZeroDivisionError" in browser.texts(".cell.failed")[0]
    assert (browser.fetched, browser.complaints) == ([page.as_uri()], [])


def test_the_page_has_branches_sub_agents_search_and_cost(made, browser):
    browser.open(made.project / "page.html")
    assert browser.texts(".prose")[-1] == "About the second way"
    assert browser.texts("main .label") == ["answered"]
    browser.click(".switch button", "Branch 1")
    assert browser.texts(".prose")[-1] == "About the first way"
    browser.click("#outline a", "the second way")
    assert browser.texts(".target .words") == ["the second way"]

    assert browser.texts("#agents a span") == ["Main agent", "checker", "digger"]
    browser.click("main a", "Open checker")
    assert browser.texts(".prose") == ["Checked."]
    browser.enter("#search", "A NEEDLE, deep")
    assert browser.texts("#found small")[-1].startswith("digger")
    browser.enter("#search", "total is 12.")
    assert "".join(browser.texts(".target mark")) == "total is 12."
    browser.enter("#search", "(.*")
    assert browser.texts("#found h2") == ["0 found"]

    browser.click("#cost")
    calls = made.model.requests
    cost = sum(len(asked.raw) // 4 * 2 + 100 for asked in calls) / 1e6
    total = browser.texts(".total td")
    assert (total[1], total[-1]) == (str(len(calls)), f"${cost:.4f}")
    background = "getComputedStyle(document.body).backgroundColor"
    light = browser.evaluate(background)
    browser.click("#theme")
    assert browser.evaluate(background) != light
    assert not browser.complaints


@pytest.mark.slow
def test_a_page_of_20000_entries_draws_only_what_is_near(browser, tmp_path):
    def exchange(number):
        asked = AssistantMessage((ToolCall("c", "ipython", json.dumps({"code": f"f({number})"})),))
        return (
            Input((Text(f"request {number}"),)),
            Reply(asked, model="m"),
            CellResult("c", (Text(f"output {number}."),)),
            Reply(AssistantMessage((Text(f"answer {number}"),)), model="m"),
        )

    log = log_of(tmp_path, *(entry for number in range(5000) for entry in exchange(number)))
    (page := tmp_path / "long.html").write_text(html.page(log, plugins.describer(), ()))
    browser.open(page)
    browser.enter("#search", "output 4321.")
    assert browser.texts(".target .code") == ["f(4321)"]
    browser.enter("#search", "output 4850.")
    while not browser.evaluate("document.querySelector('#later').hidden"):
        browser.evaluate(
            "document.querySelector('main').scrollBy(0, 1e6); new Promise(requestAnimationFrame)"
        )
    assert browser.texts(".prose")[-1] == "answer 4999"
    assert len(browser.texts("article")) <= 400
    browser.open(page, "?again#a1/10001")
    assert browser.texts(".target .words") == ["request 2500"]
    assert not browser.complaints


def test_keys_that_are_known_now_are_redacted_though_the_log_has_them(made):
    for name in ("page.html", "run.json"):
        text = (made.project / name).read_text()
        assert "[redacted key]" in text
        assert not [key for key in (KEY, *LATER_KEYS.values()) if key in text]


@pytest.mark.slow
def test_keys_are_found_by_their_look_and_however_json_spells_them(tmp_path, monkeypatch):
    monkeypatch.setenv("WHORL_HOME", str(tmp_path))
    monkeypatch.setenv("SOME_SECRET", quoted := 'zq"é\\zq-0123456789')
    code = f"a = 1\nsk-{'zq12' * 8}\n{quoted}"
    log = log_of(
        tmp_path, Reply(AssistantMessage((ToolCall("c", "x", json.dumps({"code": code})),)), model="m")
    )
    arguments = atif.trajectory(log, known_keys(log=log))["steps"][0]["tool_calls"][0]["arguments"]
    assert arguments == {"code": "a = 1\n[redacted key]\n[redacted key]"}
    page = html.page(log, plugins.describer(), known_keys(log=log))
    assert "zq12" not in page and "zq-0" not in page


def test_a_trajectory_is_the_current_branch_with_its_sub_agents(made):
    run = json.loads((made.project / "run.json").read_text())
    asked = [step["message"] for step in run["steps"] if step["source"] == "user"]
    assert asked == ["root totals the rows", "the second way"]
    results = [step["observation"]["results"][0] for step in run["steps"] if "tool_calls" in step]
    assert results[0]["content"].startswith(MARKUP)
    assert (made.project / results[1]["content"][-1]["source"]["path"]).read_bytes().startswith(b"\x89PNG")
    (checker,) = run["subagent_trajectories"]
    assert results[2]["subagent_trajectory_ref"] == [{"trajectory_id": checker["trajectory_id"]}]
    assert checker["subagent_trajectories"][0]["steps"][-1]["message"] == "A needle, deep down."
    assert run["final_metrics"]["total_completion_tokens"] == 10 * len(made.model.requests)


def test_by_default_each_export_is_a_new_file_and_a_dash_is_stdout(made):
    finished = made("-p", "-c", "/export", "/export", "/export slash.json")
    names = ["whorl-b-rows.html", "whorl-b-rows-2.html", "slash.json"]
    assert finished.stdout == "".join(f"Exported to {made.project / name}\n" for name in names)
    printed = json.loads(made("session", "export", "<b>rows", "-", "--format", "atif").stdout)
    assert len(printed["steps"]) == len(json.loads((made.project / "slash.json").read_text())["steps"])


@pytest.mark.parametrize("last", [b'"type":"session"', b'"type":"queued"'])
def test_a_sub_agent_whose_spawning_a_crash_cut_is_neither_exported_nor_listed(made, tmp_path, last):
    shutil.copytree(made.home / "sessions", tmp_path / "sessions")
    log = tmp_path / "sessions" / made.logs()[0].name
    checker = Path(subagent_tree.stored(log)[0].log)
    whole = checker.read_bytes().replace(checker.stem.encode(), b"0" * 12).replace(b"checker", b"ghost")
    checker.with_stem("0" * 12).write_bytes(whole[: whole.index(b"\n", whole.index(last)) + 1])
    assert [each.name for each in subagent_tree.stored(log)] == ["checker", "digger"]
    assert [each.name for each in record.read(log, ()).tree()] == ["<b>rows", "checker", "digger"]


def test_an_export_never_replaces_a_log_or_writes_through_a_link(made):
    (log,) = made.logs()
    child = next((log.with_suffix("") / "agents").glob("*.jsonl"))
    (made.project / "soft").symlink_to(log)
    (made.project / "other").symlink_to("shop.py")
    os.mkfifo(made.project / "pipe")
    before = log.read_bytes(), child.read_bytes()
    refused = {
        log: "log",
        child: "log",
        "soft": "log",
        "other": "link",
        "pipe": "device",
        "no/a": "no folder",
    }
    for target, cause in refused.items():
        with pytest.raises(UsageError, match=f"{cause}[ ,]"):
            exporting.export(log, plugins.describer(), str(made.project / target), None, ())
    assert (log.read_bytes(), child.read_bytes()) == before
    finished = made("-p", "-c", f"/export {log}")
    assert (finished.returncode, "never replaces" in finished.stderr) == (2, True)


def test_words_that_markdown_would_drop_are_kept(tmp_path):
    answers = ("| a |\n|---|\n| one | surplus |", "> " * 40 + "sunken")
    log = log_of(tmp_path, *(Reply(AssistantMessage((Text(each),)), model="m") for each in answers))
    assert all(word in html.page(log, plugins.describer(), ()) for word in ("surplus", "sunken"))


def test_a_damaged_line_is_named_and_the_rest_is_exported(tmp_path):
    log = log_of(tmp_path, *(Input((Text(word),)) for word in ("one", "two", "three")))
    log.write_bytes(log.read_bytes().replace(b'"two"', b"") + b'{"type":"inp')
    run = atif.trajectory(log, ())
    assert ([step["message"] for step in run["steps"]], run["extra"]["damaged_lines"]) == (
        ["one", "three"],
        [3],
    )


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_harbor_validates_trajectories(made, tmp_path):
    """Harbor needs Python 3.12, so it gets an environment of its own."""
    python = extras.environment(tmp_path / "harbor", "harbor", 12) / "python"

    def validate(path):
        command = [python, "-m", "harbor.utils.trajectory_validator", path]
        return subprocess.run(
            command, env={"HOME": str(tmp_path), "HARBOR_TELEMETRY": "0"}, capture_output=True
        )

    unparsed = Reply(AssistantMessage((ToolCall("c", "ipython", '{"code": '),)), model="")
    stray = CellResult("lost", (Text("x"),))
    paths = [made.project / "run.json"]
    for name, entries in {"empty": (), "odd": (stray, unparsed, Forked("b"), Notice("x", ""), stray)}.items():
        log = log_of(tmp_path, *entries)
        paths.append(exporting.export(log, plugins.describer(), str(tmp_path / f"{name}.json"), None, ()))
    for path in paths:
        assert (checked := validate(path)).returncode == 0, checked.stderr.decode()
    (spoilt := made.project / "spoilt.json").write_text(
        paths[0].read_text().replace('"step_id": 2', '"step_id": 9')
    )
    assert b"step_id" in validate(spoilt).stderr
