import json

import pytest

from testbed.scripted import run
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm

WAIT = "> !until [ -e {} ]; do sleep 0.01; done"


def test_a_message_steers_a_busy_child_or_waits_until_it_has_finished(play):
    send = "> h = rlm('kid', name='k')\n!until [ -e busy ]; do sleep 0.01; done\n"
    send += "agent_message.send('later', 'child', 'k', mode='follow_up'); await agent_message.send('now', 'child', h)\n"
    troupe = play(
        root=[send + "!touch go\nawait h.result()"],
        kid=["> !touch busy; until [ -e go ]; do sleep 0.01; done", "one", "two"],
    )
    assert [each.last for each in troupe.requests("kid")[1:]] == [
        "[From your parent] now",
        "[From your parent] later",
    ]
    assert troupe.results() == ["'two'"]


@pytest.mark.cold
def test_a_finished_child_is_addressed_again_after_compaction_and_a_restart(whorl, model, play):
    troupe = play(
        root=["> h = rlm('kid', name='k'); await h.result()", "done"],
        kid=["> x = 41", "first"],
    )
    model.script("Notes.")
    whorl("-p", "-c", "/compact")
    assert "k (finished)" in whorl.entries("compacted")[0]["state"]
    whorl("shutdown")
    again = "agent_message.send('more', 'child', 'k'); print(await h.result(), rlm.list_subagents() == [h])"
    model.script(run(again), run("rlm.reply(x + 1)"), "replied", "done")
    assert whorl("-p", "-c", "go on").returncode == 0
    assert troupe.results()[-1].endswith("42 True")


def test_siblings_talk_and_observe_but_strangers_cannot(whorl, play):
    Troupe(whorl.model)
    stranger = whorl.detach("stranger")
    reach = "> agent_message.send('hello', 'sibling', 'a')\nprint([(x['name'], x['role']) for x in agent_message.list_agents()])"
    look = "> print(agent_observe.recent_messages('a', limit=2), agent_observe.get_agent('a')['status'], agent_observe.get_agent('parent')['task'])"
    troupe = play(
        root=[
            "> await rlm('first', name='a').result(); await rlm('second', name='b').result()",
            f"> agent_message.send('hi', receiver_name='{stranger}')",
            f"> agent_observe.get_agent('{stranger}')",
        ],
        first=["I am a", "heard b"],
        second=[look, reach, "> await rlm('third').result()"],
        third=["> agent_message.send('hi', 'sibling', 'a')"],
    )
    assert troupe.heard("first") == ['<notice from="sibling b">\nhello\n</notice>']
    assert troupe.results("second")[:2] == [
        "[{'role': 'user', 'text': 'first'}, {'role': 'assistant', 'text': 'I am a'}] finished root",
        "[('parent', 'parent'), ('a', 'sibling')]",
    ]
    assert all("Only family" in each for each in (*troupe.results()[1:], *troupe.results("third")))
    assert "heard b" in troupe.heard()[-1] and len(troupe.requests("stranger")) == 1


def test_a_broadcast_reaches_each_once(play):
    troupe = play(root=["> await rlm.map(['one', 'two']); agent_message.send('all', 'news')"])
    assert troupe.results() == ["'Sent to 2 agents.'"]
    assert troupe.heard("one") == troupe.heard("two") == ["[From your parent] news"]


@pytest.mark.slow
def test_thirty_two_replies_arrive_once_each_in_few_turns(whorl, play):
    troupe = play(
        root=["> hs = [rlm('kid', variables={'n': n}) for n in range(32)]\n!touch go", "waiting"],
        kid=[WAIT.format("go") + "\nawait agent_message.send(f'<{n}>', receiver_role='parent')", "sent"],
    )
    heard = "".join(troupe.heard())
    assert [heard.count(f"<{n}>") for n in range(32)] == [1] * 32 and "sent" not in heard
    assert len(troupe.requests("root")) <= 8
    keys = [entry["key"] for entry in whorl.entries("input")]
    assert len(keys) == len(set(keys)) == 33


@pytest.mark.slow
def test_agents_that_only_echo_each_other_are_stopped(whorl, model):
    def echo(role, text):
        def step(asked):
            return (
                "ok"
                if asked.body["messages"][-1]["role"] == "tool"
                else f"> agent_message.send({text(asked)!r}, '{role}')"
            )

        return [step] * 999

    for text, most in ((lambda _: "thanks", 40), (lambda asked: json.dumps(len(asked.raw)), 130)):
        model.requests.clear()
        Troupe(model, root=["> rlm('kid')", *echo("child", text)], kid=echo("parent", text))
        finished = whorl("-p", "root")
        assert (
            finished.returncode == 0 and "Stopped an echo" in finished.stderr and len(model.requests) < most
        )


def test_a_ring_of_three_is_stopped_too(whorl, model):
    def passing(to):
        cell = f"> agent_message.send('pass it on', receiver_name='{to}')"
        return [lambda asked: "ok" if asked.body["messages"][-1]["role"] == "tool" else cell] * 999

    start = "> await rlm.map([{'task': n, 'name': n} for n in 'ab']); agent_message.send('go', 'child', 'a')"
    Troupe(model, root=[start, *passing("a")], a=["ready", *passing("b")], b=["ready", *passing("parent")])
    finished = whorl("-p", "root")
    assert "Stopped an echo" in finished.stderr and len(model.requests) < 80
