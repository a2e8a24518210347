"""What docs/programming/python.md promises. A change that fails these tests breaks users' programs."""

import dataclasses
import inspect
import operator

import whorl as sdk
from testbed import plugins
from testbed.scripted import run

SIGNATURES = {
    "Session": "(model=None, *, cwd='.', resume=None, save=True, settings=None, env=None, on_question=None)",
    "Session.run": "(self, prompt, variables=None, *, returns=None, attempts=None)",
    "Session.__aenter__": "async (self)",
    "Run.__await__": "(self)",
    "Run.__aiter__": "(self)",
    "Run.cancel": "(self)",
    "command": "(name, *, slash=None, kernel=False, slow=False)",
    "Feature": "(agent)",
    "Feature.preamble": "async (self)",
    "Feature.carry_over": "async (self)",
    "Feature.remark": "(self, output)",
    "Feature.background": "async (self)",
    "Feature.close": "async (self)",
}
INTERNAL_PARAMETERS = {"hidden", "any_agent"}

PLUGIN = """
import whorl

closed = []

class Probe(whorl.Feature):
    guide = "The guide."

    async def preamble(self):
        return ["The preamble."]

    def remark(self, output):
        return f"A remark on {output}."

    async def background(self):
        self.agent.say("In the background.")

    async def close(self):
        agent = self.agent
        closed.append((agent.cwd, agent.home.path, agent.env["WHORL_HOME"], agent.depth))

    @whorl.command("probe.double", kernel=True, slow=True)
    async def double(self, number: int) -> int:
        return 2 * number
"""


def signature(name):
    function = operator.attrgetter(name)(sdk)
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in INTERNAL_PARAMETERS
    ]
    return "async " * inspect.iscoroutinefunction(function) + str(inspect.Signature(parameters))


def test_the_promised_names_keep_their_signatures():
    names = "Event Feature Question Result Run Session Stopped UsageError WhorlError command"
    assert sorted(sdk.__all__) == names.split() and isinstance(sdk.__version__, str)
    assert {name: signature(name) for name in SIGNATURES} == SIGNATURES
    assert [each.name for each in dataclasses.fields(sdk.Event)] == ["kind", "text"]
    assert [each.name for each in dataclasses.fields(sdk.Result)] == ["text", "value", "tokens", "cost"]
    assert issubclass(sdk.Stopped, sdk.WhorlError) and issubclass(sdk.UsageError, sdk.WhorlError)


async def test_a_plugin_gets_the_promised_hooks_and_agent(whorl, model, monkeypatch):
    site = plugins.offer(whorl.root / "site", probe="surface_probe:Probe")
    (site / "surface_probe.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(site)
    model.script(run("await probe.double(21)"), "ok")
    async with sdk.Session(cwd=whorl.project, env=whorl.env) as session:
        told = [each.text async for each in session.run("go") if each.kind == "status"]
        assert session.id == whorl.logs()[0].stem
    first, second = model.requests
    assert b"The guide." in first.raw and b"The preamble." in first.raw and "A remark on 42." in second.last
    assert "In the background." in told
    assert __import__("surface_probe").closed == [(whorl.project, whorl.home, str(whorl.home), 0)]
