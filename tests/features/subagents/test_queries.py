import pytest

from testbed.scratch import eventually
from testbed.scripted import Reply, error, run

pytestmark = pytest.mark.warm


def queries(model, answer):
    def step(asked):
        return answer(asked) if asked.purpose == "query" else turns.pop(0)

    turns = []
    model.otherwise = step
    return turns


def results(whorl, answer, *cells, flags=()):
    queries(whorl.model, answer).extend([*map(run, cells), "done"])
    assert whorl("-p", *flags, "go").stdout == "done\n"
    return whorl.model.requests[-1].results


def test_a_batch_maps_over_a_context_in_order_and_keeps_its_successes(whorl, model):
    (whorl.project / "words").write_text("one\nbad\nthree\n")
    shout = lambda asked: error(400, "No.") if asked.last == "bad" else asked.last.upper()  # noqa: E731
    batch, single, failed = results(
        whorl,
        shout,
        "[type(x).__name__ if isinstance(x, Exception) else x for x in await llm_query_batched(context.split())]",
        "llm_query('hi')",
        "await llm_query('bad')",
        flags=("--context", "words"),
    )
    assert batch.endswith("['ONE', 'QueryFailed', 'THREE']") and single == "'HI'" and "QueryFailed" in failed
    asked = next(each for each in model.requests if each.purpose == "query")
    assert "tools" not in asked.body and len(asked.body["messages"]) == 1 and len(whorl.entries("call")) == 5


def test_a_schema_gets_retries_and_a_cut_reply_is_continued(whorl):
    def answer(asked):
        if asked.texts()[0] == "long":
            return "half" if len(asked.texts()) > 1 else Reply("first ", finish="length")
        return (
            'It is {"n": 2}.'
            if "not of type" in asked.last and "fit" in asked.texts()[0][:3]
            else '{"n": "x"}'
        )

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    fitted, unfit, whole = results(
        whorl,
        answer,
        f"llm_query('fit', schema={schema})",
        f"llm_query('no', schema={schema})",
        "llm_query('long')",
    )
    assert (fitted, whole) == ("{'n': 2}", "'first half'") and "After 3 tries" in unfit


def test_models_can_be_found_and_named_and_a_wrong_call_is_explained(whorl, model):
    whorl.models({"id": "m"}, {"id": "cheap"})
    named, unknown, wrong = results(
        whorl,
        lambda asked: asked.body["model"],
        "await llm_query('hi', model=(await rlm.find_models('mine cheap'))[0]['name'])",
        "await llm_query('hi', model='no/such')",
        "llm_query_batched('hi')",
    )
    assert named == "'cheap'" and "Unknown provider" in unknown and "list of strings" in wrong


def test_the_failure_of_a_query_that_nobody_awaited_reaches_the_model(whorl, model):
    queries(model, lambda _: error(400, "No.")).extend([run("q = llm_query('hi')"), "done", "done"])
    assert whorl("-p", "go").returncode == 0
    assert (
        b"which nobody awaited, failed" in [each for each in model.requests if each.purpose == "turn"][-1].raw
    )


def test_p_waits_to_report_a_query_that_fails_after_the_turn_has_ended(whorl, model):
    def late(_):
        eventually(lambda: len(whorl.entries("reply")) == 2)
        return error(400, "No.")

    busy = "import sys, threading; sys.setswitchinterval(0.1)\ndef spin():\n    while True: pass\n"
    cell = busy + "q = llm_query('hi'); threading.Thread(target=spin, daemon=True).start()"
    queries(model, late).extend([run(cell), "done", "heard"])
    assert whorl("-p", "go").stdout == "heard\n"


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_a_query_whose_reply_never_ends_fails(whorl, finish):
    (result,) = results(whorl, lambda _: Reply("[1]", finish=finish), "llm_query('all', schema=list[int])")
    assert "QueryFailed" in result
