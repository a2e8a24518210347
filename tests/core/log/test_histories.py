"""Random sessions, with compactions, hiding and branches, as every provider would be sent them."""

import itertools
import random

import pytest

from testbed.wires import APIS, assert_acceptable, render, spec_for
from whorl.agent.context_size import ProviderCount, SizeEstimator
from whorl.agent.tool import IPYTHON
from whorl.core.log import forking
from whorl.core.log.context import Context
from whorl.core.log.entries import CellResult, Compacted, Header, Hidden, Input, Notice, Reply, Rewound
from whorl.core.log.store import Log
from whorl.core.messages import AssistantMessage, Image, Reasoning, Text, ToolCall, ToolResult
from whorl.features.conversation.compaction.plan import plan
from whorl.models import tokens
from whorl.models.history import RepairCache, repair
from whorl.models.render_cache import RenderCache
from whorl.models.request import Request
from whorl.models.spec import ModelSpec

pytestmark = pytest.mark.xdist_group("sdks")

PICTURE = Image("image/png", "iVBORw0KGgo=")


def turn(rng, numbers):
    ids = [rng.choice(("c", "a|b", "x" * 70)) + str(next(numbers)) for _ in range(rng.choice((0, 1, 1, 3)))]
    calls = [ToolCall(id, "ipython", rng.choice(('{"code": "1"}', "{bad"))) for id in ids]
    blocks = (Reasoning("hm", {"signature": "s"}), Text("so"), *calls)
    yield Reply(AssistantMessage(blocks, "other/m", "tool" if calls else "stop"), model="other/m")
    for id in ids:
        if rng.random() < 0.3:
            yield Notice("pin", "between")
        yield CellResult(id, rng.choice([(Text("out " * rng.choice((0, 9, 900))),), (PICTURE,)]))


def paired(messages):
    """The ids of the calls that have a result, and of the results."""
    calls = {call.id for each in messages if isinstance(each, AssistantMessage) for call in each.calls}
    results = {each.call_id for each in messages if isinstance(each, ToolResult)}
    return calls & results, results


def compact(log):
    context = log.fold(Context)
    summaries = [item.entry for item in context.items if isinstance(log.read(item.entry), Compacted)]
    cut = plan(
        context.items,
        SizeEstimator().measure(context, ProviderCount(), ""),
        8000,
        6400,
        max(summaries, default=0),
    )
    log.append(Compacted("notes", cut.dropped[-1].entry, cut.requests))
    assert not any(isinstance(block, Reasoning) for each in context.messages for block in each.content)
    assert SizeEstimator().measure(context, ProviderCount(), "").tokens < 6400


@pytest.mark.parametrize("seed", range(6))
async def test_any_branch_after_any_compactions_is_accepted_by_every_adapter(tmp_path, seed):
    rng, numbers = random.Random(seed), itertools.count()
    log = Log.create(tmp_path / "s.jsonl", Header(id="s", cwd="/", time=0), [Context])
    log.append(Input((Text("first"),)))
    gauge, repairs = SizeEstimator(), RepairCache()
    marked = {"cacheControlFormat": "anthropic", "requiresAssistantAfterToolResult": True}
    specs = [*map(spec_for, APIS), spec_for("openai-completions", compat=marked)]
    savings = [{"repair_cache": RepairCache(), "render_cache": RenderCache()} for _ in specs]
    for step in range(60):
        context, roll = log.fold(Context), rng.random()
        if roll < 0.15:
            log.append(Input((Text(f"ask {step} " * rng.choice((1, 200))),)))
        elif roll < 0.3:
            compact(log)
        elif roll < 0.4:
            log.append(
                Hidden(tuple(i.entry for i in context.items if not i.is_request and rng.random() < 0.3))
            )
        elif roll < 0.5:
            await log.branch_from(rng.randint(1, log.head), Rewound(log.head))
        else:
            log.append(*turn(rng, numbers))
        context = log.fold(Context)
        requests = [entry.id for entry in log.branch() if isinstance(entry, Input)]
        assert {requests[0], requests[-1]} <= {item.entry for item in context.items}
        answered, results = paired(context.messages)
        assert answered == results
        spec = ModelSpec(provider="other", id="mn"[step // 30], base_url="")
        for length in range(max(0, len(context.items) - 2), len(context.items) + 1):
            assert repairs.of(context.messages[:length], spec) == repair(context.messages[:length], spec)
        assert gauge.measure(context, ProviderCount(), "").tokens == tokens.estimate(context.messages)
        for api in APIS:
            assert_acceptable(api, Request(context.messages, "system", tool=IPYTHON))
        for place, saved in enumerate(savings):
            spec = specs[place - step // 30]
            for messages in (context.messages[:-1], context.messages):
                assert render(spec, Request(messages, **saved)) == render(spec, Request(messages))
    await log.close()
    for path in (log.path, forking.fork(log.path, tmp_path, 0)):
        reopened = Log(path, [Context])
        assert reopened.fold(Context) == context
        await reopened.close()
