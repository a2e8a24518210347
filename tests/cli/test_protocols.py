"""Each protocol through the real command, with every request checked as its provider would check it."""

import itertools
import json
import time

import pytest

from testbed import wires
from testbed.scratch import KEY
from testbed.wires import APIS, refuse, stream
from testbed.wires.said import Said

pytestmark = [pytest.mark.warm, pytest.mark.xdist_group("sdks")]

CHAT, RESPONSES, ANTHROPIC, GEMINI = APIS


def cell(code):
    return json.dumps({"code": code})


@pytest.fixture(autouse=True)
def providers(whorl, model):
    """One for each protocol, named after it."""
    models = [{"id": "m", "reasoning": True, "input": ["text", "image"]}]
    config = {api: {"baseUrl": model.url, "api": api, "apiKey": KEY, "models": models} for api in APIS}
    (whorl.home / "models.json").write_text(json.dumps({"providers": config}))
    yield
    for asked in model.requests:
        wires.check(asked)


@pytest.mark.parametrize("api", APIS)
def test_cells_run_and_a_resumed_session_replays_its_reasoning(whorl, model, api):
    draw = "from PIL import Image\nImage.new('RGB', (8, 8)).save('dot.png')\nattach_image('dot.png')"
    said = Said("Working.", (cell("1234 * 5678"), cell(draw)), "Multiply, then draw.", "tool")
    model.script(stream(api, said), stream(api, Said("done")), stream(api, Said("still here")))
    finished = whorl("-p", "--model", f"{api}/m:high", "go")
    assert (finished.returncode, finished.stdout) == (0, "done\n")
    assert whorl("-p", "-c", "again").stdout == "still here\n"
    for asked in model.requests[1:]:
        assert all(words in asked.raw.decode() for words in ("7006652", "iVBORw0KGgo", said.signature))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.slow
def test_a_bad_day_ends_in_one_whole_answer_and_nothing_unfinished_runs(whorl, model, api):
    whorl.env["WHORL_CLOCK"] = f"200@{time.time()}"
    never = (cell("open('ran', 'w')"),)
    model.script(
        stream(api, Said(calls=never, stop=None)),
        refuse(api, 429, "Slow down", {"Retry-After": "300"}),
        refuse(api, 503, "Overloaded", {"Retry-After": "300"}),
        stream(api, Said(stop="tool")),
        stream(api, Said(calls=never, stop="length")),
        stream(api, Said(calls=('{"cell": 1}' if api == GEMINI else '{"code": "1',), stop="tool")),
        stream(api, Said("forty-", stop="length")),
        stream(api, Said("two")),
    )
    finished = whorl("-p", "--model", f"{api}/m", "go")
    assert (finished.returncode, finished.stdout) == (0, "forty-two\n")
    assert not (whorl.project / "ran").exists()
    assert len({asked.raw for asked in model.requests[:5]}) == 1
    assert b"Not run" in model.requests[5].raw and b"Nothing ran" in model.requests[6].raw
    assert whorl.entries("reply")[0]["time"] - whorl.entries("failure")[0]["time"] >= 600


def test_a_session_moves_through_every_provider_and_back(whorl, model):
    route = [RESPONSES, ANTHROPIC, GEMINI, CHAT, RESPONSES]
    ids = ["call_{}|fc_" + "f" * 400, "toolu_{}", "", "functions.ipython:{}", "call_{}"]
    saids = [
        Said("", (cell(f"x = {'x' if step else 7} * 11; x"),), f"Thought {step}.", "tool", id_format)
        for step, id_format in enumerate(ids)
    ]
    for api, said in zip(route, saids, strict=True):
        model.script(stream(api, said), stream(api, Said(f"from {api}")))
    finished = whorl("-p", *itertools.chain(*((f"/model {api}/m:low", "go on") for api in route)))
    assert (finished.returncode, finished.stdout.splitlines()[-1]) == (0, f"from {RESPONSES}")
    for step, asked in enumerate(model.requests[1::2]):
        raw = asked.raw.decode()
        own = [earlier <= step and api == route[step] for earlier, api in enumerate(route)]
        assert [said.signature in raw for said in saids] == own
        assert [said.reasoning in raw for said in saids] == own
        assert all(f'"{7 * 11 ** (earlier + 1)}"' in raw for earlier in range(step + 1))
        assert "|fc_" not in raw
