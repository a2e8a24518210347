"""The real command meets one fault after another, on each protocol."""

import json

import pytest

from testbed import wires
from testbed.wires.said import Said

pytestmark = [pytest.mark.warm, pytest.mark.xdist_group("sdks")]


def cell(code):
    return (json.dumps({"code": code}),)


@pytest.mark.parametrize("api", wires.APIS)
def test_a_run_finishes_and_its_history_suits_the_next_provider(whorl, model, api):
    following = wires.APIS[wires.APIS.index(api) - 1]
    whorl.models({"id": "m", "api": api}, {"id": "next", "api": following})
    whorl.env["WHORL_CLOCK"] = "20"
    never, half = cell("open('ran', 'w')"), Said(calls=cell("open('ran', 'w')"), stop=None)
    model.script(
        wires.refuse(api, 429, "Slow down", {"Retry-After": "2"}),
        wires.stream(api, half),
        wires.stream(api, Said(calls=never, stop="length")),
        wires.stream(api, Said()),
        wires.stream(api, Said("again " * 2000)),
        wires.stream(
            api, Said(calls=cell("6 * 7"), reasoning="Hm.", stop="tool", id_format="a|{}" + "b" * 80)
        ),
        wires.refuse(api, 503, "Overloaded"),
        wires.stream(api, Said("done")),
        wires.stream(following, Said("still here")),
    )
    finished = whorl("-p", "go")
    assert (finished.returncode, finished.stdout) == (0, "done\n"), finished.stderr
    assert not (whorl.project / "ran").exists()
    assert len(whorl.entries("retry")) == 5 and b"Slow down" not in model.requests[-1].raw

    assert whorl("-p", "-c", "--model", "mine/next", "and now?").stdout == "still here\n"
    wires.check(model.requests[-1])
