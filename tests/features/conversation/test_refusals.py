"""Going on after a provider refuses something. Each server here refuses for as long as the cause is sent."""

import itertools
import json

import pytest
from PIL import Image

from testbed import wires
from testbed.scripted import Raw, Reply, error, run, sse
from testbed.wires.said import Said

pytestmark = pytest.mark.warm

SEES = {"id": "m", "input": ["text", "image"]}
POISON = "print('POI' + 'SON')"


def serve(model, is_refused, refusal, *replies):
    """Refuse the requests that `is_refused` picks, and answer the others with `replies` and then "done"."""
    steps = iter(replies)
    model.otherwise = lambda asked: refusal if is_refused(asked) else next(steps, "done")


def holds(text):
    return lambda asked: text.encode() in asked.raw


def pictures(whorl, *names):
    whorl.models(SEES)
    for width, name in enumerate(names, 8):
        Image.new("RGB", (width, 8)).save(whorl.project / name)


def images(asked):
    lists = (message["content"] for message in asked.body["messages"] if isinstance(message["content"], list))
    return [part["image_url"]["url"] for parts in lists for part in parts if "image_url" in part]


@pytest.mark.parametrize(
    "refusal", [error(400, "Invalid image data"), error(422, "无法处理"), error(500, "Failed to load image")]
)
def test_a_refused_image_is_left_out_from_then_on_and_stays_in_the_log(whorl, model, refusal):
    pictures(whorl, "a.png")
    serve(model, images, refusal)
    finished = whorl("-p", "@a.png", "What is this?")
    assert finished.stdout == "done\n" and "Going on without the images in history[0]" in finished.stderr
    assert "provider refused it" in model.requests[-1].last and "What is this?" in model.requests[-1].last
    again = whorl("-p", "-c", "And now?")
    assert (again.stdout, again.stderr, len(model.requests)) == ("done\n", "", 3)
    assert model.requests[2].body["messages"][:2] == model.requests[1].body["messages"]
    assert "image" in [block["type"] for block in whorl.entries("input")[0]["content"]]


@pytest.mark.parametrize("status", [400, 500])
def test_a_server_that_needs_roles_to_alternate_goes_on_after_a_failed_request(whorl, model, status):
    def repeats_a_role(asked):
        """Check as chat templates do, which pass over calls and their results."""
        spoken = (
            each for each in asked.body["messages"] if each["role"] != "tool" and "tool_calls" not in each
        )
        return any(first["role"] == second["role"] for first, second in itertools.pairwise(spoken))

    model.script(error(404, "No such model"))
    assert whorl("-p", "first").returncode != 0
    refusal = error(status, "Conversation roles must alternate user/assistant/user/assistant/...")
    serve(model, repeats_a_role, refusal, run("1"), error(404, "No such model"))
    assert whorl("-p", "-c", "second").returncode != 0
    assert model.requests[2].texts("user") == ["first\nsecond"]
    assert whorl("-p", "-c", "third").stdout == "done\n" and "third" in model.requests[-1].last
    assert sum(map(repeats_a_role, model.requests)) == 1


def test_a_gateway_that_takes_no_freeform_tool_gets_a_function(whorl, model):
    whorl.models({"id": "gpt-6.1-sol", "api": "openai-responses"})
    done = wires.stream("openai-responses", Said("done"))
    serve(model, holds('"custom"'), error(400, "Unsupported tool type: custom"), done)
    assert whorl("-p", "go").stdout == "done\n"
    assert [asked.body["tools"][0]["type"] for asked in model.requests] == ["custom", "function"]


def test_images_that_were_accepted_stay(whorl, model):
    pictures(whorl, "good.png", "bad.png")
    serve(model, lambda asked: len(images(asked)) > 1, error(400, "No"), run("attach_image('bad.png')"))
    assert whorl("-p", "@good.png", "go").stdout == "done\n"
    assert images(model.requests[-1]) == images(model.requests[0]) != []


@pytest.mark.slow
def test_only_the_filtered_output_is_left_out_and_no_summary_brings_it_back(whorl, model):
    cells = run(POISON, "print('FI' + 'NE')")
    serve(model, holds("POISON"), error(400, "Input failed content inspection"), cells)
    finished = whorl("-p", "go")
    assert finished.stdout == "done\n" and "without the content of history[2]" in finished.stderr
    assert model.requests[-1].results == ["[Left out, because the provider refused it: history[2]]", "FINE"]
    refused = len(whorl.entries("failure"))
    assert whorl("-p", "-c", "/compact").returncode == 0
    assert whorl.cells("history[2].text.strip().lower()", flags=("-c",))[0].endswith("'poison'")
    assert len(whorl.entries("failure")) == refused == sum(map(holds("POISON"), model.requests))
    assert "summary" in [asked.purpose for asked in model.requests]


def test_an_output_refused_in_unknown_words_is_left_out_and_an_unattended_run_goes_on(whorl, model):
    serve(model, holds("POISON"), lambda _: error(400, f"Nein (id a{len(model.requests)})"), run(POISON))
    finished = whorl("-p", "go")
    assert finished.stdout == "done\n" and "without the content of history[2]" in finished.stderr
    assert [holds("POISON")(asked) for asked in model.requests] == [False, True, True, False]


def test_an_output_that_a_firewall_blocks_is_left_out(whorl, model):
    page = Raw([b"<html><title>Attention Required!</title></html>"], 403, {"Content-Type": "text/html"})
    serve(model, holds("POISON"), page, run(POISON))
    finished = whorl("-p", "go")
    assert finished.stdout == "done\n" and "HTTP 403: Attention Required" in finished.stderr


def test_a_sub_agent_goes_on_without_its_refused_output(whorl, model):
    ask = run("print(await rlm('Look around.').result())")
    serve(model, holds("POISON"), error(422, "Nein"), ask, run(POISON), "All clear.")
    assert whorl("-p", "go").stdout == "done\n"
    assert "All clear." in model.requests[-1].results[0]


def test_a_passing_error_costs_no_output(whorl, model):
    model.script(run(POISON), error(400, "Nein"), "done")
    finished = whorl("-p", "go")
    assert (finished.stdout, finished.stderr) == ("done\n", "")
    assert model.requests[-1].results == ["POISON"]


def test_a_refused_message_is_left_out_only_when_a_later_one_takes_its_place(whorl, model):
    serve(model, holds("POISON"), error(400, "Flagged"))
    assert (whorl("-p", "POISON").returncode, len(model.requests)) == (1, 1)
    assert whorl("-p", "-c", "Something else").stdout == "done\n"
    assert whorl("-p", "-c", "More POISON").returncode == 1
    assert all(holds("More POISON")(asked) for asked in model.requests[3:])


def test_no_message_is_left_out_if_another_form_of_request_is_accepted(whorl, model):
    whorl.models({"id": "m"}, compat={"supportsPromptCacheKey": True})
    model.script(error(400, "Nein"))
    serve(model, lambda asked: len(asked.texts("user")) > 1, error(400, "Nein"))
    assert whorl("-p", "first").returncode == 1
    assert whorl("-p", "-c", "second").stdout == "done\n"
    assert model.requests[-1].texts("user") == ["first\nsecond"]
    assert {"stream_options", "prompt_cache_key"} <= set(model.requests[-1].body)


@pytest.mark.parametrize("refusal", [error(400, "No model of that name"), error(401, "Who are you?")])
def test_an_error_with_another_cause_takes_nothing_out_and_costs_few_requests(whorl, model, refusal):
    pictures(whorl, "a.png")
    model.script(run(*map(str, range(30))), "done")
    assert whorl("-p", "@a.png", "go").stdout == "done\n"
    accepted = model.requests[-1].body
    model.otherwise = refusal
    for _ in range(2):
        before = len(model.requests)
        assert whorl("-p", "-c", "@a.png", "again").returncode == 1
        assert len(model.requests) - before <= (33 if refusal.status == 400 else 1)
    model.otherwise = "done"
    finished = whorl("-p", "-c", "mended")
    sent = model.requests[-1].body
    assert sent | {"messages": sent["messages"][: len(accepted["messages"])]} == accepted
    assert (finished.stderr, len(images(model.requests[-1]))) == ("", 3)


@pytest.mark.slow
def test_replies_that_are_paid_for_and_declined_get_few_trials(whorl, model):
    model.script(run(*map(str, range(9))))
    model.otherwise = Reply("Well", finish="content_filter")
    assert (whorl("-p", "go").returncode, len(model.requests)) == (1, 2)
    stopped = whorl("-p", "-c", "again")
    assert len(model.requests) == 6 and "all of it is kept" in stopped.stderr


@pytest.mark.slow
@pytest.mark.xdist_group("sdks")
@pytest.mark.parametrize("api", wires.APIS)
def test_refused_reasoning_is_dropped_once_and_later_reasoning_is_sent(whorl, model, api):
    whorl.models({"id": "m", "api": api})
    old, new = (Said("", (json.dumps({"code": code}),), f"Thought {code}.", "tool") for code in "12")
    replies = (wires.stream(api, said) for said in (old, new, Said("done")))
    serve(model, holds(old.signature), wires.refuse(api, 400, "Not that block"), *replies)
    finished = whorl("-p", "go")
    assert finished.stdout == "done\n" and finished.stderr.count("earlier reasoning") == 1
    assert [holds(old.signature)(asked) for asked in model.requests] == [False, True, False, False]
    assert holds(new.signature)(model.requests[-1])
    for asked in model.requests:
        wires.check(asked)


def test_reasoning_is_left_out_whatever_the_error_says(whorl, model):
    thought = sse({"choices": [{"delta": {"reasoning_content": "THOUGHT"}}]})
    serve(
        model,
        holds("THOUGHT"),
        error(400, "No"),
        lambda asked: Raw([thought, *Reply("Hi").stream(asked).chunks]),
    )
    assert whorl("-p", "go").stdout == "Hi\n"
    finished = whorl("-p", "-c", "again")
    assert finished.stdout == "done\n" and "without the model's earlier reasoning" in finished.stderr


@pytest.mark.parametrize("lowest", ["minimal", "low"])
def test_thinking_off_becomes_the_lowest_level_for_a_model_that_must_reason(whorl, model, lowest):
    whorl.models({"id": "m", "reasoning": True}, compat={"thinkingFormat": "openrouter"})
    refusal = error(400, "Reasoning is mandatory for this endpoint and cannot be disabled.")
    serve(model, lambda asked: asked.body["reasoning"]["effort"] not in (lowest, "high"), refusal)
    assert "thinkingLevels" in whorl("-p", "--thinking", "off", "go").stderr
    before = len(model.requests)
    assert whorl("-p", "-c", "again").stdout == "done\n"
    assert [asked.body["reasoning"] for asked in model.requests[before:]] == [{"effort": lowest}]


def test_parameters_are_refused_one_after_another_and_side_calls_do_without_them_too(whorl, model):
    whorl.models(
        {"id": "m", "reasoning": True, "maxTokens": 900}, compat={"openRouterRouting": {"zdr": True}}
    )

    def answer(asked):
        unknown = [
            name for name in ("stream_options", "max_tokens", "reasoning_effort") if name in asked.body
        ]
        return error(400, f"Unknown field {unknown[0]}") if unknown else "done"

    model.otherwise = answer
    assert whorl("-p", "--thinking", "high", "go").stdout == "done\n"
    before = len(model.requests)
    assert whorl("-p", "-c", "/btw why?").stdout == "done\n"
    (side,) = model.requests[before:]
    assert (side.body["max_completion_tokens"], side.body["provider"]) == (900, {"zdr": True})


def test_a_request_of_too_many_bytes_sheds_its_older_images(whorl, model):
    pictures(whorl, "old.png", "new.png")
    refusal = error(400, "Request payload size exceeds the limit: 20971520 bytes.")
    serve(model, lambda asked: len(images(asked)) > 1, refusal, run("attach_image('new.png')"))
    assert whorl("-p", "@old.png", "go").stdout == "done\n"
    assert images(model.requests[-1]) == images(model.requests[1])[1:]
    assert not whorl.entries("compacted")


@pytest.mark.slow
def test_a_request_of_too_many_bytes_is_compacted_if_that_is_not_enough(whorl, model):
    pictures(whorl, "a.png")
    refusal = error(400, "Request payload size exceeds the limit: 20971520 bytes.")
    bulk = run("print(*range(3000))")
    serve(model, lambda asked: asked.purpose == "turn" and holds("1 2 3")(asked), refusal, bulk)
    assert whorl("-p", "@a.png", "go").stdout == "done\n"
    assert whorl.entries("compacted") and not images(model.requests[-1])
