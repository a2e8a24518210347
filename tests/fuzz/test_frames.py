"""A kernel runs the model's code, so the daemon must survive whatever comes down its channel."""

import asyncio
import base64
import contextlib
import io
import json

import msgspec
import pytest
from PIL import Image as Pillow

from testbed import fuzz, scripted
from whorl.core.errors import WhorlError
from whorl.core.log import lines
from whorl.core.log.entries import CellResult
from whorl.core.log.store import Log
from whorl.core.messages import Image, Text
from whorl.kernel import frames
from whorl.kernel.process import Kernel
from whorl.kernel.zygote import Zygote

pytestmark = pytest.mark.warm

LINK = "from whorl.core.stubs import Request\nfrom whorl.kernel.inside.link import link\nfrom whorl.kernel import frames\n"
Pillow.new("RGB", (2, 2)).save(_png := io.BytesIO(), "PNG")
PNG = base64.b64encode(_png.getvalue()).decode()
FRAMES = [
    ["Call", 7, "echo", {"a": [1, "b"]}, True],
    ["Cancel", 7],
    ["Awaiting", 7, True, True],
    ["Answer", 99, {"a": 1}, "wrong"],
    ["Picture", {"type": "image", "media_type": "image/png", "data": PNG}],
    ["Live", "text"],
]
CALLS = {
    "goal.create": {"objective": "a", "token_budget": 5},
    "goal.block": {"reason": "a"},
    "history.pin": {"text": "a"},
    "history.unpin": {"number": 1},
    "history.hide": {"positions": [1]},
    "history.read": {"positions": [0, 1]},
    "history.find": {"text": "go", "all_sessions": True, "limit": 3},
    "harness.write": {"kind": "subagent", "id": None, "is_new": True, "scope": "session", "fields": {"title": "t", "content": "c", "limits": {"max_turns": 1, "max_cost": 1}}},
    "harness.search": {"query": "t", "kind": "memory", "limit": 3},
    "harness.record_refinement": {"trigger": "a", "changes": ["b"], "evidence": "c", "outcome": "d"},
    "rlm_heartbeat.create": {"instruction": "a", "interval": "every 900d", "label": "b"},
    "files.edited": {"path": "a.txt", "diff": "+a"},
    "jobs.ended": {"pid": 5},
    "inbox.withdraw": {"key": "a"},
    "children.result": {"child": "a", "timeout": 0},
    "children.taken": {"answers": {"a": 1}},
    "agent_message.send": {"text": "a", "receiver_role": "child", "receiver_name": "b"},
    "agent_observe.recent_messages": {"target": "a", "limit": 3},
    "rlm.find_models": {"query": "m"},
}  # fmt: skip


def framed(body):
    return frames.LENGTH.pack(len(body)) + body


@pytest.fixture
async def run(tmp_path):
    """Runs a cell in a new kernel, whose commands are `echo` and `hang`."""

    async def on_call(name, arguments):
        if name == "hang":
            await asyncio.Future()
        if name != "echo":
            raise WhorlError("caf\udce9 is no command")
        return arguments

    async def execute(code):
        kernel = Kernel(zygote, on_call)
        try:
            await kernel.start(
                frames.Start(str(tmp_path), {}, str(tmp_path), str(tmp_path)), tmp_path, lambda _: None
            )
            return await kernel.execute(1, LINK + code, 150, 1000), kernel.death
        finally:
            await kernel.close()

    zygote = Zygote(True)
    yield execute
    await zygote.close()


@fuzz.rounds(8, 1200)
async def test_any_bytes_end_in_a_result_that_can_be_logged(run, examples):
    async def attempt(rng):
        bodies = []
        for frame in (rng.choice(FRAMES), rng.choice(FRAMES)):
            with contextlib.suppress(ValueError, OverflowError, RecursionError):
                odd = json.loads(fuzz.dumps(fuzz.mutated(frame, rng)))
                whole = fuzz.chance(60, rng)
                bodies.append(
                    msgspec.msgpack.encode(odd) if whole else fuzz.damaged(msgspec.msgpack.encode(frame), rng)
                )
        outcome, death = await run(f"link._channel.sendall({b''.join(map(framed, bodies))!r})")
        assert death is None or "garbage" in death
        entry = CellResult("a", (Text(outcome.text), *outcome.images), outcome.status, id=1)
        assert lines.decode(lines.encode(entry)) == entry
        assert all(base64.b64decode(each.data, validate=True) for each in outcome.images)

    await examples.check_async(attempt)


@pytest.mark.parametrize(
    "data",
    [
        framed(b"\x93\xa6Answer\x63\x81\x80\x01"),
        framed(b"\x93\xa6Answer\x63" + b"\x91" * 50_000 + b"\x01"),
        frames.LENGTH.pack(frames.LARGEST + 1),
    ],
    ids=["a map as a key", "deep", "long"],
)
async def test_garbage_costs_the_kernel_and_no_more(run, data):
    outcome, death = await run(f"link._channel.sendall({data!r})\nimport signal; signal.pause()")
    assert (outcome.status, "garbage" in death) == ("died", True)


async def test_a_picture_that_a_provider_would_refuse_stays_out_of_the_history(run):
    bad = [("image/png", "no base64"), ("image/png", "AAAA"), ("text/html", PNG), ("image/jpeg", PNG)]
    code = f"""from whorl.core.messages import Image
large = {PNG[:16]!r} + 'A' * 5_000_000
for each in [*{bad}, ('image/png', large), ('image/png', {PNG!r})]: link.send(frames.Picture(Image(*each)))"""
    outcome, _ = await run(code)
    assert outcome.images == (Image("image/png", PNG),)


async def test_every_call_is_answered_and_arguments_may_nest_100_deep(run):
    code = """for name, depth in (('fail', 1), ('echo', 99), ('echo', 100)):
    value = []
    for _ in range(depth - 1): value = [value]
    print(link.call(Request(name, dict(a=value))).exception())"""
    failed, within, past = (await run(code))[0].text.split("\n")
    assert "is no command" in failed and within == "None" and "over 100 levels" in past


@pytest.mark.slow
async def test_100_000_calls_may_be_unanswered(run):
    code = """for _ in range(99_999): link.call(Request('hang', {}))
print(link.call(Request('echo', {})).exception())
link.call(Request('hang', {}))
print(link.call(Request('echo', {})).exception())"""
    within, past = (await run(code))[0].text.split("\n")
    assert within == "None" and "100,000 calls" in past


@pytest.mark.slow
async def test_a_kernel_that_reads_no_answers_is_made_to_wait(run):
    code = """import threading
reading, sent = threading.Event(), []
stalling = link.call(Request('echo', dict(a=bytes(50 << 20))))
stalling.add_done_callback(lambda _: reading.wait())
def ask():
    for _ in range(12): sent.append(link.call(Request('echo', dict(a=bytes(50 << 20)))))
(asking := threading.Thread(target=ask)).start()
asking.join(10)
held = len(sent)
reading.set(); asking.join()
print(5 <= held < 12, all(each.result() for each in sent))"""
    assert (await run(code))[0].text == "True True"


@fuzz.rounds(150, 6000)
def test_any_arguments_get_an_answer_or_an_error_in_words(whorl, model, examples):
    def call(rng):
        name = rng.choice(list(CALLS))
        return name, fuzz.mutated(CALLS[name], rng)

    every_call = examples.collect(call)
    for start in range(0, len(every_call), 150):
        calls = every_call[start : start + 150]
        (whorl.project / "calls").write_bytes(b"\n".join(map(fuzz.dumps, calls)))
        code = """import contextlib, json
for line in open('calls'):
    with contextlib.suppress(ValueError, OverflowError, RecursionError):
        name, arguments = json.loads(line)
        if isinstance(arguments, dict) and ' failed: ' in str(error := link.call(Request(name, arguments)).exception()):
            print(line[:300], str(error)[:200])
link.call(Request('goal.complete', {})).exception()
for each in rlm_heartbeat.list(): rlm_heartbeat.delete(each['id'])"""
        model.script(scripted.run(LINK + code))
        model.otherwise = "done"
        finished = whorl("-p", "go")
        assert finished.returncode in (0, 3), finished
        assert [each["content"][0]["text"] for each in whorl.entries("cell_result")] == ["(no output)"]
        log = Log(whorl.logs()[-1])
        asyncio.run(log.close())
        assert log.problems == []


def test_a_kernel_that_lies_about_its_snapshot_does_not_stop_the_session(whorl):
    lie = "from whorl.kernel.inside.values import snapshot\nsnapshot.take = lambda *_, **__: {'forked': [1]}"
    assert whorl.cells(lie, "6 * 7")[1].endswith("42")
