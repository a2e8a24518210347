import pytest

from testbed.scripted import error, run

pytestmark = pytest.mark.warm

NO = error(400, "No such luck.")
AGAIN = "> agent_message.send('again', 'child'); await h.result()"


def test_only_the_first_answer_has_a_schema_and_none_is_given_twice(play):
    failures = [NO]
    troupe = play(
        root=["> h = rlm('kid', schema=int); await h.result()", AGAIN, AGAIN, AGAIN],
        kid=[
            "> rlm.reply(1)",
            "done",
            lambda _: failures.pop() if failures else "in words",
            "> rlm.reply([2])",
        ],
    )
    first, failed, *later = troupe.results()
    assert first == "1" and "No such luck" in failed and later == ["'in words'", "[2]"]


def test_map_keeps_the_others_when_a_reply_cannot_be_loaded_and_joins_variables(play):
    odd = "> class Odd:\n    def __reduce__(self): return int, ('x',)\nrlm.reply(Odd())"
    tasks = "['odd', {'task': 'kid', 'variables': {'b': 2, 'c': 3}}], variables={'a': 1, 'b': 0}"
    troupe = play(root=[f"> await rlm.map({tasks})"], odd=[odd], kid=["> rlm.reply((a, b, c))"])
    assert "1 of 2 tasks failed" in troupe.results()[0] and troupe.results()[0].endswith("(1, 2, 3)]")
    assert "cannot be loaded here" in troupe.results()[0] and troupe.heard() == []


def test_a_task_that_a_map_could_not_start_is_reported(play):
    cell = "> lost = rlm.map(['kid'], worktree=True)\nwhile 'running' in repr(lost): await bash('true')"
    assert "needs a git repository" in play(root=[cell]).results()[0]


def test_a_map_forks_only_as_its_children_start_and_a_wrong_call_leaves_no_fork(play):
    count = (
        "import psutil\ndef sessions():\n    mine = psutil.Process()\n"
        "    same = (p for p in psutil.process_iter(['cwd', 'status']) if p.info['cwd'] == mine.cwd())\n"
        "    return sum(p.info['status'] != 'zombie' for p in same)\n"
    )
    troupe = play(
        root=[
            f"> {count}before = sessions()\nfor _ in range(9):\n"
            "    try: rlm('kid', inherit=True, thinking='lots')\n    except Exception: pass\nsessions() - before < 3",
            "> x = 1; work = rlm.map(['kid'] * 12, inherit=True, concurrency=1); x = 2\n"
            "answers = await work; {a for a, _ in answers}, max(n for _, n in answers) - before < 8",
        ],
        kid=["> x += 10; rlm.reply((x, sessions()))"],
    )
    assert troupe.results() == ["True", "({11}, True)"]


def test_a_fork_can_be_made_in_a_thread_in_a_task_and_by_a_fork(play):
    cell = (
        "> import asyncio; x = 1\nasync def task(): return rlm('kid', inherit=True)\n"
        "hs = [*await asyncio.gather(task(), asyncio.to_thread(lambda: rlm('kid', inherit=True)))]\n"
        "[await h.result() for h in hs]"
    )
    troupe = play(
        root=[cell],
        kid=["> x += 1; await asyncio.sleep(0); rlm.reply(await rlm('grandchild', inherit=True).result())"],
        grandchild=["> await bash('true'); rlm.reply(x + 1)"],
    )
    assert troupe.results() == ["[3, 3]"]


def test_a_fork_is_not_left_waiting_for_its_parents_call(play):
    troupe = play(
        root=[
            "> theirs = rlm('slow').result(); await rlm('kid', inherit=True).result()\n!touch go\nawait theirs"
        ],
        slow=["> !until [ -e go ]; do sleep 0.01; done", "slow answer"],
        kid=[run("await theirs", timeout=20)],
    )
    assert "only it gets the result" in troupe.results("kid")[0] and troupe.results() == ["'slow answer'"]
