import asyncio
import json
import sys

import pytest

from testbed import plugins
from testbed.scratch import KEY, eventually
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm


async def test_the_agents_view_groups_filters_searches_renames_stops_and_chats(sit, whorl, model):
    troupe = Troupe(
        model,
        old=["> await (await rlm('elder', name='elder')).result()", "A rare zebra."],
        elder=["> await (await rlm('grandchild', name='tiny')).result()", "fine"],
        grandchild=["small", "Awake again."],
        busy=["> rlm('kid', name='kid');", "> !sleep 99"],
        kid=["> !sleep 98"],
    )
    whorl("-p", "old"), whorl.detach("resting")
    busy = whorl.detach("busy")
    async with sit(is_choosing=True) as user:
        screen = await user.sees(
            "Running 1", "Idle 1", "Inactive 1", "└ ● kid", "!sleep 98", "[+2] old", "$?"
        )
        assert screen.index("busy") < screen.index("resting") < screen.index("] old")
        user.press("down", "x")
        await user.sees("✗ kid", "interrupted")
        user.press("up", "r")
        await user.sees("Name the session")
        await user.enter("[b]uild", "● [b]uild")
        user.press("x")
        await user.sees("Inactive 2", without="Running")
        assert {each["id"]: each["name"] for each in whorl.json("list")}[busy] == "[b]uild"

        user.press("slash")
        await user.sees("Filter by")
        user.type("rest")
        await user.sees("resting", without="] old")
        user.press("escape")
        await user.sees("] old")
        user.press("s")
        await user.sees("Search every")
        await user.enter("zebra", "A rare zebra.", "Inactive 1")
        user.press("right")
        await user.sees("└ ✓ elder", "  └ ✓ tiny")
        user.press("end", "space")
        await user.sees("old › tiny", "small")
        await user.enter("Are you there?", "Awake again.")
        await user.until(lambda: len(troupe.requests("elder")) == 3)
        user.press("escape")
        await user.sees("Enter open")
        user.press("enter")
        await user.sees("old › tiny", "Awake again.", without="Agents")
        await user.enter("/fork", "not for a sub-agent")
    assert "Awake again." in troupe.heard("elder")[-1]


async def test_the_tree_previews_labels_goes_back_and_forks(sit, whorl, model):
    Troupe(model, one=["> 6 * 7", "First answer.", "Second answer."])
    async with sit(messages=["one", "two"]) as user:
        await user.sees("Second answer.", without="Esc interrupts")
        await user.enter("/tree", "6 entries", "you     two", "output  42", "here")
        user.type("first")
        await user.sees("First answer.", without="Second")
        user.press("ctrl+l")
        await user.sees("Label entry")
        await user.enter("good", "[good] First")
        user.press("enter")
        await user.sees("Rewound to", "First answer.", without="Second")
        await user.enter("/tree", "Second answer.")
        user.press("ctrl+f")
        await user.sees("a fork of")
    assert len(whorl.logs()) == 2


async def test_escape_twice_rewinds_to_a_cell_by_the_number_that_it_is_shown_with(sit, whorl, model):
    Troupe(model, one=["> !echo 1 > n", "> !echo 2 > n", "Counted."])
    async with sit(messages=["one"]) as user:
        await user.sees("Counted.", without="Esc interrupts")
        first = f"cell {whorl.entries('cell_started')[0]['id']}"
        await user.sees(f"python  {first}")
        await asyncio.sleep(0.5)  # for that long after a message is sent, Esc only interrupts
        user.press("escape", "escape")
        await user.sees("Enter rewind")
        user.type(first)
        await user.sees(first, without="Counted.")
        user.press("enter")
        await user.sees(f"Rewound to just after {first}", without="Counted.")
    assert (whorl.project / "n").read_text() == "1\n"


async def test_models_settings_and_keys_are_chosen_from_lists(sit, whorl, model):
    whorl.models({"id": "m"}, {"id": "other", "contextWindow": 64_000})
    (whorl.home / "settings.json").write_text('{\n  // mine\n  "cellTimeout": 5,\n}')
    model.otherwise = "ok"
    async with sit(messages=["hi"]) as user:
        await user.sees("  ok")
        await user.enter("/model", "mine/other", "64k")
        await user.enter("oth", "❯ /model", "of 64k")
        await user.enter("/settings", "defaultModel")
        await user.enter("celltime", "A JSON value")
        await user.enter("soon", "Expected `float`")
        await user.enter("90", "cellTimeout is now 90.")
        await user.enter("/settings", "defaultModel")
        await user.enter("autoRefine", "autoRefine is now false.")
        await user.enter("/login", "anthropic")
        await user.enter("mine", "Paste a key")
        assert "new-key" not in await user.enter("new-key-0123456789", "Logged in to mine")
        user.type("again\r")
        await user.until(lambda: len(model.requests) == 2)
        await user.enter("/logout", "Log out")
        await user.enter("", "Logged out of mine")
    assert (
        whorl.home / "settings.json"
    ).read_text() == '{\n  "autoRefine": false,\n  // mine\n  "cellTimeout": 90,\n}'
    assert [each.headers["Authorization"] for each in model.requests] == [
        f"Bearer {KEY}",
        "Bearer new-key-0123456789",
    ]


async def test_a_first_run_asks_about_trust_and_a_key_and_then_sends_what_waited(sit, whorl, model):
    whorl.models({"id": "m"}, apiKey="$UNSET_KEY")
    (whorl.project / ".whorl").mkdir()
    (whorl.project / ".whorl" / "settings.json").write_text('{"sandbox": "off"}')
    (whorl.project / ".mcp.json").write_text('{"mcpServers": {"shop": {"command": "till"}}}')
    model.script("Hello.")
    async with sit(messages=["hi"]) as user:
        await user.sees("Trust this project?", 'sandbox: "off"', "MCP server shop", '"till"')
        user.press("down", "enter")
        await user.sees("Welcome to Whorl", "Connect a provider", "embedded model")
        await user.enter("", "anthropic")
        await user.enter("mine", "Paste a key")
        await user.enter(KEY, "Hello.", "sandbox off")
    assert b"MCP servers: shop" in model.requests[0].raw


async def test_a_first_run_can_take_the_embedded_model_and_is_not_asked_again(sit, whorl):
    (whorl.home / "models.json").unlink()
    async with sit() as user:
        await user.sees("Welcome to Whorl")
        user.press("down", "enter")
        await user.sees("local/default", without="Welcome")
    async with sit() as user:
        await user.enter("/session", "model: local/default")
    assert (
        eventually(lambda: json.loads((whorl.home / "settings.json").read_text()))["defaultModel"]
        == "local/default"
    )


@pytest.mark.cold
async def test_a_first_run_without_the_local_extra_offers_to_connect_a_provider(sit, whorl, monkeypatch):
    (whorl.home / "models.json").unlink()
    # The daemon runs in isolated mode, so only a plugin can hide a package from it.
    site = plugins.offer(whorl.root / "site", hider="hider:Hider")
    (site / "hider.py").write_text(
        "import sys, whorl\nsys.modules['xllamacpp'] = None\nclass Hider(whorl.Feature): ...\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(site)])
    async with sit() as user:
        await user.sees("Welcome to Whorl", "Connect a provider", "needs the extra")
