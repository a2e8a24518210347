"""Every name that Whorl gives to cells has a short `help`, with an example that works."""

import json
import re
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from PIL import Image

import testbed
from testbed.checkouts import write
from testbed.scripted import run

pytestmark = pytest.mark.warm

LONGEST = 1500
LONGER = {"rlm.harness": 2400}  # it has twenty methods
SPELLED = {"rlm.run": "rlm(", "rlm.spawn": "rlm(", "apply_patch": "%%patch"}
SURVEY = """
import builtins, contextlib, io, json

def is_ours(value):
    return str(getattr(value, '__module__', '')).startswith('whorl.')

def walk(name, value):
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        help(value)
    yield name, shown.getvalue()
    for member in dir(value):
        if member[0] != '_' and is_ours(getattr(value, member)):
            yield from walk(f'{name}.{member}', getattr(value, member))

found = [pair for name, value in list(vars(builtins).items()) if is_ours(value) for pair in walk(name, value)]
json.dump(dict(found), open('help.json', 'w'))
"""
FILES = {
    "app.py": "def main():\n    host = 'localhost'\n    port = 80\n" + "# more\n" * 200,
    "app.json": "{}",
    "src/users.py": "def add_user(old_name): ...\n",
    "cell-7.txt": "a line\n" * 200,
}
"""What the examples may expect to find, beside an image."""
BEFORE = {
    "goal.block": "goal.get() or goal.create('Go on.')",
    "goal.create": "goal.get() and goal.complete()",
}
"""What has happened by the time that a model would make these calls."""


def helps(whorl):
    assert whorl.cells(SURVEY) == ["(no output)"]
    return json.loads((whorl.project / "help.json").read_text())


def example_in(text):
    found = re.search(r"(?m)^Example:\n((?: {4}.*\n)+)", text)
    return textwrap.dedent(found[1]) if found else ""


def test_each_help_is_short_and_has_an_example_of_its_name(whorl):
    found = helps(whorl)
    assert {"bash", "rlm", "rlm.map", "rlm.harness.create_skill", "goal", "goal.create"} <= set(found)
    sizes = {name: len(text) for name, text in found.items()}
    assert {name: size for name, size in sizes.items() if size > LONGER.get(name, LONGEST)} == {}
    assert [name for name, text in found.items() if SPELLED.get(name, name) not in example_in(text)] == []


def test_help_serves_names_values_and_other_things(whorl):
    cells = ("help()", "help('rlm.map')", "job = bash('true'); await job; help(job)", "help(len)")
    listing, by_name, job, pythons = whorl.cells(*cells)
    assert "checklist, compact" in listing and by_name.startswith("rlm.map(tasks, concurrency=8")
    assert "`Job.tail(...)`: " in job and len(job) < LONGEST
    assert "Return the number of items" in pythons


class Site(BaseHTTPRequestHandler):
    """Answers every search and fetch, in place of the web."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"results": []}')

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with HTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def a_maps_number(whorl):
    return whorl.entries("map_started")[0]["id"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_each_example_works(whorl, model, site):
    examples = {name: example_in(text) for name, text in helps(whorl).items()}
    whorl.settings(webSearchProvider="searxng", webSearchUrl=site, webFetchUrl=f"{site}/?page={{url}}")
    shop = {"command": sys.executable, "args": ["-I", str(Path(testbed.__file__).with_name("tools.py"))]}
    (whorl.home / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": shop}}))
    Image.new("RGB", (4, 4)).save(whorl.project / "plot.png")
    examples["rlm.reply"] = f"assert await (await rlm({'>' + examples['rlm.reply']!r})).result() != 'ok'"
    names = {example: name for name, example in examples.items()}  # a group's example is a member's
    order = sorted(names.values(), key=lambda name: name.startswith(("rlm.harness.delete", "goal.complete")))
    cells = (f"{BEFORE.get(name, '')}\n{examples[name]}".lstrip() for name in order)

    def answer(asked):
        task = asked.texts("user")[0]
        if asked.purpose != "turn":
            return '{"edits": []}'
        if task != "try them":
            return run(task[1:]) if task.startswith(">") and not asked.results else "ok"
        write(whorl.project, FILES)
        if not (cell := next(cells, None)):
            return "ok"
        return run(re.sub(r"map_result\(\d+", lambda _: f"map_result({a_maps_number(whorl)}", cell))

    model.otherwise = answer
    assert whorl("-p", "try them", timeout=800).stdout == "ok\n"
    results = dict(zip(order, whorl.entries("cell_result"), strict=True))
    texts = {name: result["content"][0]["text"] for name, result in results.items()}
    assert {
        name: texts[name]
        for name in order
        if "status" in results[name] or re.search(r"exit code \d+]", texts[name])
    } == {}
