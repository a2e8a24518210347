"""Front ends draw the items that the server makes of entries."""

import io
import json
import re
from pathlib import Path

import pytest

import whorl as sdk
from testbed.plugins import offer
from testbed.scripted import run
from testbed.troupe import Troupe
from whorl.client import blocking, items, methods
from whorl.core.home import Home
from whorl.core.log import lines
from whorl.features.exchange import html
from whorl.frontends.acp.updates import Updates
from whorl.frontends.printing.progress import Progress
from whorl.frontends.tui.transcript_model import TranscriptModel
from whorl.server.daemon.watch import encode_item
from whorl.server.host import plugins

BELL = """
import whorl
from whorl.client import items
from whorl.core.log.entries import Entry

class Rang(Entry, frozen=True, tag="bell_rang"):
    times: int

class Bell(whorl.Feature):
    @staticmethod
    def item_for(entry):
        return items.Event("note", f"It rang {entry.times} times") if isinstance(entry, Rang) else None

    @whorl.command("bell.ring", kernel=True)
    async def ring(self, times: int) -> None:
        self.agent.append(Rang(times))

class Broken(whorl.Feature):
    @staticmethod
    def item_for(entry):
        raise RuntimeError
"""


async def test_a_feature_that_describes_its_entry_has_a_line_in_every_front_end(whorl, model, monkeypatch):
    site = offer(whorl.root / "packages", b="bell:Bell", a="bell:Broken")
    (site / "bell.py").write_text(BELL)
    monkeypatch.syspath_prepend(site)
    model.script(run("bell.ring(3)"), "done")
    async with sdk.Session(cwd=whorl.project, env=whorl.env) as session:
        statuses = [event.text async for event in session.run("go") if event.kind == "status"]
    assert statuses.count("It rang 3 times") == 1

    log, describer = whorl.logs()[0], plugins.describer()
    assert "It rang 3 times" in html.page(log, describer, ())
    (line,) = (line for line in log.read_bytes().splitlines() if b"bell_rang" in line)
    message = {"entry": json.loads(encode_item(lines.decode(line), describer))}
    Progress(printed := io.StringIO()).show(message)
    assert printed.getvalue() == "It rang 3 times\n"
    logged = items.received(message)
    assert [update.content.text for update in Updates().of(logged)] == ["It rang 3 times\n\n"]
    (block,) = TranscriptModel.of([logged], "/").blocks
    assert "It rang 3 times" in block.draw(80)[0].text


@pytest.mark.warm
def test_a_status_that_the_log_records_reaches_each_kind_of_watcher_once(whorl, model):
    model.script(run("forbidden()"), "done")
    heard = {"items": [], "entries": [], "statuses": []}
    clients = {name: blocking.BlockingClient(Home(whorl.home)) for name in heard}
    for name, client in clients.items():
        client.on_message = heard[name].append
    whorl("list")
    opening = {"cwd": str(whorl.project), "env": whorl.env, "flags": {"deny": ["forbidden"]}}

    async def converse():
        opened = await clients["items"].ask(methods.open_session(opening))
        await clients["items"].ask(methods.watch(opened["log"], 0, items=True))
        await clients["entries"].ask(methods.watch(opened["log"], 0))
        await clients["statuses"].ask(methods.watch(opened["log"], items=True))
        await clients["items"].ask(methods.send(opened["session"], "go", (), "steer", "key"))
        for client in clients.values():
            await client.ask(methods.wait(opened["session"]))
            client.close()

    blocking.run(converse())

    def refusals(name):
        said = [message.get("entry") or message["event"] for message in heard[name]]
        return [thing["type"] for thing in said if "Refused: A cell" in str(thing)]

    assert [refusals(name) for name in heard] == [["logged"], ["status"], ["status"]]


@pytest.mark.warm
def test_a_page_of_a_session_that_is_not_loaded_tells_a_message_from_an_answer(whorl, model):
    send = "> agent_message.send('Its answer is wrong.\\nLook again.', 'parent')"
    Troupe(model, root=["> await (await rlm('kid', name='kid')).result()"], kid=[send, "> 1", "Done."])
    assert whorl("-p", "root").returncode == 0
    page = items.decode(blocking.ask(Home(whorl.home), methods.page(str(whorl.logs()[0]), items=True)))
    assert [logged.id for logged in page] == [entry["id"] for entry in whorl.entries()[1:]]
    (event,) = (logged.item.event for logged in page if isinstance(logged.item, items.Prompt))
    assert (event.title, event.detail) == ("kid says", "Its answer is wrong.\nLook again.")


def test_a_later_versions_items_and_fields_are_ignored():
    assert (
        items.decode({"type": "logged", "id": 2, "parent": 1, "item": {"type": "new"}, "x": {}}).item is None
    )


def test_every_item_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/daemon-protocol.md").read_text()
    named = set(re.findall(r"`(\w+)\??`", page))
    assert {kind.tag for kind in items.Item.__subclasses__()} <= named
    assert set(items.Event.__annotations__) <= named
