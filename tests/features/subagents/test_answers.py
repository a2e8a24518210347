import pytest

from testbed.scripted import error, run

pytestmark = pytest.mark.warm

NO = error(400, "No such luck.")


def test_a_child_is_a_full_session_whose_answer_is_a_value(whorl, model, play):
    whorl.models({"id": "m"}, {"id": "other", "reasoning": True})
    (whorl.project / "sub").mkdir()
    spawn = "> x = 1; h = await rlm('kid', name='helper', model='other', thinking='high', cwd='sub')\n"
    troupe = play(
        root=[
            spawn + "print(h.name, h.model, await h.result(), h.status)",
            "> !cat {h.session_dir}.jsonl | head -1",
        ],
        kid=["> import os; print(os.path.basename(os.getcwd()), 'x' in globals())", lambda asked: asked.last],
    )
    first = troupe.requests("kid")[0]
    assert (
        troupe.results()[0] == "helper mine/other sub False finished"
        and '"name":"helper"' in troupe.results()[1]
    )
    assert (first.body["model"], first.body["reasoning_effort"], first.texts("user")) == (
        "other",
        "high",
        ["kid"],
    )
    assert troupe.heard() == [] and len(whorl.logs()) == 1


def test_a_child_that_runs_no_cell_starts_no_kernel(play):
    count = "> import psutil; len(psutil.Process().parent().children())"
    assert play(root=["> h = rlm('kid'); await h.result()", count]).results() == ["'ok'", "1"]


def test_objects_go_in_as_variables_and_come_back_as_replies(play):
    give = "> import pandas as pd; k = 3\nh = rlm('kid', variables={'frame': pd.DataFrame({'a': [777, 1]}), 'f': lambda n: n * k})"
    troupe = play(
        root=[give + "\nanswer = await h.result(); print(type(answer['t']).__name__, answer['n'])"],
        kid=["> await rlm.reply({'t': frame.T, 'n': f(frame.a.sum())})"],
    )
    assert troupe.results() == ["DataFrame 2334"]
    assert (
        b"777" not in troupe.requests("kid")[0].raw
        and "`frame` (DataFrame)" in troupe.requests("kid")[0].last
    )


def test_a_schema_is_enforced_with_retries(play):
    ask = "> await rlm('{}', schema=list[int]).result()"
    troupe = play(
        root=[ask.format(name) for name in ("replies", "writes", "never")],
        replies=["> rlm.reply(['a'])", "> rlm.reply([1])"],
        writes=["No JSON here.", "Sorry:\n```json\n[2, 3]\n```"],
    )
    assert "'a' is not of type 'integer' at $[0]" in troupe.results("replies")[0]
    assert troupe.results()[:2] == ["[1]", "[2, 3]"] and "does not fit the schema" in troupe.results()[2]
    assert len(troupe.requests("never")) == 3


def test_a_failed_child_raises_once(play):
    troupe = play(root=["> await rlm('kid', name='k').result()"], kid=[NO])
    assert "ChildFailed: k: " in troupe.results()[0] and "No such luck" in troupe.results()[0]
    assert troupe.heard() == []


def test_p_waits_for_the_whole_tree_and_untaken_answers_come_as_messages_once(whorl, play):
    troupe = play(
        root=[
            "> rlm('slow', name='s'); rlm('bad', name='b'); pending = rlm('values').result(); 0",
            "waiting",
            *["heard"] * 3,
        ],
        slow=["> rlm('grandchild')", "not yet", "really done"],
        grandchild=["> job = bash('sleep 0.5; echo built')", "waiting for the job", "built it"],
        bad=[NO],
        values=["> rlm.reply({'n': 5})"],
    )
    heard = "\n".join(troupe.heard())
    assert [heard.count(part) for part in ("really done", "No such luck", "{'n': 5}", "not yet")] == [
        1,
        1,
        1,
        0,
    ]
    assert '<notice from="child s">' in heard and "built it" in troupe.heard("slow")[0]
    assert troupe.finished.stdout == "heard\n"


def test_an_answer_taken_by_a_cell_that_died_is_still_delivered(play):
    troupe = play(
        root=["> import os; await rlm('kid').result(); len(history); os._exit(1)"], kid=["precious"]
    )
    assert "precious" in troupe.heard()[0]


def test_map_keeps_order_successes_and_its_bound(play):
    cell = "> !mkdir busy.$$ && ls -d busy.* | wc -l >> counts; sleep 0.{n}; rmdir busy.$$\nrlm.reply(n)"
    tasks = "[{'task': 'bad' if n == 2 else 'kid', 'variables': {'n': n}} for n in (4, 3, 2, 1, 0)]"
    troupe = play(
        root=[
            f"> [r if isinstance(r, int) else type(r).__name__ for r in await rlm.map({tasks}, concurrency=2)]",
            "> !sort counts | tail -1",
        ],
        kid=[cell],
        bad=[NO],
    )
    assert (
        troupe.results()[0].endswith("[4, 3, 'ChildFailed', 1, 0]")
        and "1 of 5 tasks failed" in troupe.results()[0]
    )
    assert troupe.results()[1] == "2" and troupe.heard() == []


def test_awaiting_children_uses_none_of_the_cells_time_but_other_work_does(play):
    busy = "import asyncio\nasync def spin():\n    while True: pass\nawait asyncio.gather(rlm('quick').result(), spin())"
    troupe = play(
        root=[
            run("h = rlm('kid'); await h.result(timeout=0.05)"),
            run("await h.result()", timeout=0.5),
            run(busy, timeout=0.5),
        ],
        kid=["> !sleep 1.5", "slept"],
    )
    assert "TimeoutError" in troupe.results()[0] and troupe.results()[1] == "'slept'"
    assert "timed out" in troupe.results()[2]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("rlm('kid', name='a'); rlm('kid', name='a')", "already have a sub-agent named 'a'"),
        ("rlm('kid', model='mnie/m')", "Did you mean mine?"),
        ("rlm('kid', thinking='lots')", "lots"),
        ("rlm('kid', cwd='nowhere')", "is not a directory"),
        ("rlm('kid', name='a\"b')", "cannot be a name"),
        ("rlm('kid', schema={'type': 'nope'})", "not a JSON schema"),
        ("rlm('kid', variables={'f': open('/dev/null')})", "`f` cannot go to another kernel"),
        ("rlm('kid', worktree=True)", "needs a git repository"),
        ("rlm('kid', nmae='a')", "Call it as run(task, name=None"),
        ("rlm(' ')", "The task is empty"),
        ("rlm.reply(1)", "Only a sub-agent"),
        ("await rlm.map('kid')", "must be a list"),
        ("rlm.delete_subagent('nobody')", "no sub-agent 'nobody'"),
        ("agent_message.send('hi', 'parent')", "You have no parent"),
        ("len(rlm('kid').result())", "add await"),
    ],
    ids=range(15),
)
def test_a_wrong_call_raises_a_clear_error(play, code, words):
    assert words in play(root=[f"> {code}"]).results()[0]


@pytest.mark.parametrize(("flags", "depth"), [((), 2), (("--max-depth", "0"), 0), (("--max-depth", "3"), 3)])
def test_depth_is_limited(play, model, flags, depth):
    deeper = ["> await rlm('kid').result()", lambda asked: asked.last]
    troupe = play(*flags, root=deeper, kid=deeper)
    assert f"only {depth} deep" in troupe.finished.stdout and len(model.requests) == 2 * (depth + 1)
