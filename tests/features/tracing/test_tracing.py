import contextlib
import json
import socket

import psutil
import pytest

from testbed.collector import Collector
from testbed.scratch import eventually
from testbed.scripted import Raw, error, run, sse
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm

TOKEN = "c0llect0r-9f8e7d6c5b4a"
PASSWORD = "hunter2-0123456789-abc"


@pytest.fixture
def collector(whorl):
    with contextlib.closing(Collector()) as served:
        whorl.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = served.url
        yield served


def exporters(whorl):
    children = psutil.Process(whorl.daemon()).children()
    found = []
    for child in children:
        with contextlib.suppress(psutil.Error):
            found += [child] if "tracing.exporter" in " ".join(child.cmdline()) else []
    return found


def test_a_tree_of_agents_is_one_trace_with_usage_and_no_content_or_credentials(whorl, model, collector):
    whorl.env |= {"OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{TOKEN}", "OTEL_SERVICE_NAME": "ci"}
    (whorl.project / "notes").write_text(TOKEN)
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}
    answer = {"index": 0, "delta": {"content": "marmalade"}, "finish_reason": "stop"}
    troupe = Troupe(
        model,
        root=[
            "> print(await (await rlm('child marmalade', name='kid')).result())",
            "> print('OTEL_EXPORTER_OTLP_HEADERS' in os.environ, open('notes').read())",
            Raw([sse({"model": "m-0613", "choices": [answer], "usage": usage})]),
        ],
        child=["> raise ValueError('marmalade')"],
    )
    assert whorl("-p", "root marmalade").stdout == "marmalade\n"
    (root,) = eventually(lambda: collector.named("invoke_agent whorl"))
    assert troupe.results()[1].startswith("False [redacted key]")
    assert collector.authorization == f"Bearer {TOKEN}" and b"marmalade" not in collector.raw

    def below(parent):
        return [span for span in collector.spans if span.parent == parent.id]

    assert [span.name for span in below(root)] == ["chat m", "execute_tool ipython"] * 2 + ["chat m"]
    (child,) = below(below(root)[1])
    assert child.name == "invoke_agent kid" and {span.trace for span in collector.spans} == {root.trace}
    assert [span.attributes.get("error.type") for span in below(child)] == [None, "error", None]
    assert [span.has_failed for span in below(child)] == [False, True, False] and not root.parent
    last = below(root)[-1]
    expected = {
        "service.name": "ci",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "mine",
        "gen_ai.conversation.id": whorl.logs()[-1].stem,
        "gen_ai.request.model": "m",
        "gen_ai.response.model": "m-0613",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.output_tokens": 7,
    }
    assert last.is_client and {name: last.attributes[name] for name in expected} == expected


def test_content_is_sent_masked_on_request_and_a_failure_is_marked(whorl, model, collector):
    caller = f"00-{'a' * 32}-{'b' * 16}-01"
    whorl.env |= {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true", "TRACEPARENT": caller}
    whorl.env["DB_PASSWORD"] = PASSWORD
    model.script(run("print('is', os.environ['DB_PASSWORD'])"), error(401, "No such key."))
    assert whorl("-p", f"Try {PASSWORD}").returncode != 0
    (root,) = eventually(lambda: collector.named("invoke_agent whorl"))
    first, cell, refused, _ = (span.attributes for span in collector.spans)
    (asked,) = json.loads(first["gen_ai.input.messages"])
    assert asked == {"role": "user", "parts": [{"type": "text", "content": "Try [redacted key]"}]}
    assert json.loads(first["gen_ai.output.messages"])[0]["finish_reason"] == "tool_call"
    assert "print(" in cell["gen_ai.tool.call.arguments"]
    assert (
        cell["gen_ai.tool.call.result"].startswith("is [redacted key]")
        and PASSWORD.encode() not in collector.raw
    )
    assert refused["error.type"] == root.attributes["error.type"] == "credentials"
    assert (root.trace, root.parent, root.attributes["service.name"]) == ("a" * 32, "b" * 16, "whorl")


def test_a_collector_that_never_answers_holds_up_nothing(whorl, model):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        whorl.env |= {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
        }
        held = []
        assert whorl.cells("print(1)", lambda _: held.append(silent.accept()[0]) or run("print(2)")) == [
            "1",
            "2",
        ]
        with held[0]:
            (waiting,) = exporters(whorl)
            waiting.kill()


@pytest.mark.parametrize(
    ("variable", "value", "notice"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", ""),
        ("OTEL_SDK_DISABLED", "TRUE", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "http/protobuf"),
    ],
)
def test_nothing_starts_unless_the_variables_ask_for_traces(whorl, model, collector, variable, value, notice):
    whorl.env[variable] = value
    eventually(lambda: not exporters(whorl))
    model.script(lambda _: f"{len(exporters(whorl))} exporters")
    finished = whorl("-p", "go")
    assert finished.stdout == "0 exporters\n" and notice in finished.stderr and not collector.spans


@pytest.mark.cold
@pytest.mark.slow
def test_a_killed_daemons_open_spans_are_sent_as_interrupted(whorl, model, collector):
    whorl.env["OTEL_BSP_SCHEDULE_DELAY"] = "1"
    model.script(run("import signal; signal.pause()"), "done")
    whorl.detach("go")
    eventually(lambda: collector.named("chat m"))
    psutil.Process(whorl.daemon()).kill()
    eventually(lambda: any(span.has_failed for span in collector.named("invoke_agent whorl")))
