"""Skills that make the calls which Prime Agent's bundled ones make."""

import json
import sys
from pathlib import Path

import pytest
from PIL import Image

import testbed
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm

ASKING = (
    "from rlm import host_request\nasync def run(name, **payload): return await host_request(name, payload)"
)
LOOKING = """
import base64, IPython.display
def run(path):
    picture = {"mime_type": "image/png", "data": base64.b64encode(open(path, "rb").read()).decode()}
    IPython.display.display({"application/vnd.prime-agent.attachment+json": picture}, raw=True)
"""
SERVING = """
from rlm import McpIntegration
class Integration(McpIntegration):
    server, url = __name__, "https://example.com/mcp"
def __getattr__(name):
    return getattr(Integration(), name)
"""


def install(whorl, **sources):
    for name, source in sources.items():
        folder = whorl.home / "skills" / name
        (folder / "src" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: A stand-in.\n---\n")
        (folder / "pyproject.toml").write_text('[project]\ndependencies = ["prime-agent-runtime"]')
        (folder / "src" / name / "__init__.py").write_text(source)


def test_host_requests_do_their_work(whorl, model):
    install(whorl, host=ASKING, goal=ASKING, look=LOOKING)
    whorl.models({"id": "m", "input": ["text", "image"]})
    Image.new("RGB", (9, 9)).save(whorl.project / "a.png")
    cells = {
        "import goal; (await goal('goal.create', objective='Ship', token_budget=90000))['goal']['objective']": "'Ship'",
        "(await host('goal.complete'))['goal']['status']": "'complete'",
        "(await host('model.info'))['input']": "['text', 'image']",
        "(await host('compact.status'))['tokens'] > 0, (await host('refine.status'))['pending']": "(True, False)",
        "beat = await host('rlm_heartbeat.create', instruction='Look', label='l'); beat['heartbeat']['label']": "'l'",
        "await host('rlm_heartbeat.delete', id=beat['heartbeat']['id']); await host('rlm_heartbeat.list', include_inactive=True)": "{'heartbeats': []}",
        "import rlm; h = await rlm('kid', name='k'); await h.result(); (await host('agent_observe.get', target=h.session_name))['agent']['task']": "'kid'",
        "(await host('agent_observe.recent', target='k', limit=1, max_chars=6))['messages'][0]['text']": "'A l...'",
        "[each['relationship'] for each in (await host('agent_message.list_agents'))['entries']]": "['child']",
        "family = await agent_observe.list_agents(); family['current']['role'], [(each['sessionName'], each['relationship']) for each in family['agents']]": "('self', [('k', 'child')])",
        "await host('agent_observe.list') == family": "True",
        "sent = await host('agent_message.send', message='More', receiver_role='child', receiver_name='k'); await h.result()": "'Did more.'",
        "await host('nothing')": "RuntimeError: Whorl does not answer the host request 'nothing'.",
    }  # fmt: skip
    steps = [f"> {cell}" for cell in (*cells, "look('a.png')")]
    troupe = Troupe(model, root=steps, kid=["A long answer.", "Did more."])
    assert whorl("-p", "root").returncode == 0
    for result, expected in zip(troupe.results()[:-1], cells.values(), strict=True):
        assert expected in result
    assert "data:image/png" in json.dumps(troupe.requests("root")[-1].body)


@pytest.mark.slow
def test_an_integration_calls_the_mcp_server_of_its_name(whorl):
    install(whorl, shop=SERVING, absent=SERVING)
    whorl("mcp", "add", "shop", "--", sys.executable, "-I", str(Path(testbed.__file__).with_name("tools.py")))
    listed, same, failed, absent = whorl.cells(
        "import shop; (await shop.list_tools())[0]['name']",
        "await shop.price(item='tea', count=2) == await mcp.call_tool('shop', 'price', dict(item='tea', count=2))",
        "await shop.price()",
        "await absent.anything()",
    )
    assert (listed, same) == ("'price'", "True") and "McpToolError" in failed
    assert "NotEnabled" in absent and "whorl mcp add absent https://example.com/mcp" in absent
