import json
import re
import signal
import threading

import pytest

from testbed.scratch import eventually
from testbed.scripted import Raw, Reply, run, sse
from testbed.studies import RULE, configure, rows, speller, spelling, task
from whorl.core.errors import UsageError
from whorl.features.learning.harness import flattened, user_actions
from whorl.features.learning.harness.records import HarnessEntry
from whorl.lab import config
from whorl.lab.evolve import evolving, options
from whorl.lab.tomlfile import TomlFile

pytestmark = pytest.mark.warm

SPLIT = '[run]\ncheckpoints = false\n[split]\ntrain = ["t0", "t1"]\nvalidation = ["t2"]\n'


def teacher(asked):
    """It learns the rule from what the grader said, and in no other way."""
    if asked.purpose != "refine":
        return speller(asked)
    return f"I see.\n<new>{RULE if 'expected upper case' in asked.last else 'Try harder.'}</new>"


def reflections(model):
    return [each for each in model.requests if each.purpose == "refine"]


@pytest.mark.slow
def test_a_planted_lesson_is_recovered_across_a_kill_and_accepted_as_one_refinement(whorl, model, teach):
    teach("Pinned", "Be polite.", kind="prompt", id="pinned", pinned=True)
    spelling(whorl, 9)
    configure(whorl, SPLIT)
    ledger, release = whorl.home / "harness" / "global.jsonl", threading.Event()
    before = ledger.read_bytes()
    model.otherwise = lambda asked: teacher(asked) if len(model.requests) < 8 or release.wait(60) else "late"
    process = whorl.start("evolve", "eval.toml", "--out", "out", "--accept")
    model.wait_for(9)
    process.send_signal(signal.SIGKILL)
    process.wait()
    release.set()
    assert len(reflections(model)) == 1
    del model.requests[:]
    model.otherwise = teacher

    finished = whorl("evolve", "eval.toml", "--out", "out")
    assert f"+  {RULE}" in finished.stdout and "Test split: helps" in finished.stdout, finished
    assert "scores 1.000 on validation" in finished.stderr and not reflections(model)
    assert sum(not each.results for each in model.requests) == 2 + 1 + 12
    assert ledger.read_bytes() == before and len(whorl.json("harness", "list")) == 1
    result = whorl.json("evolve", "show", "eval.toml", "--out", "out")
    assert (result["validation"], result["spent"]["rollouts"], result["tests_run"]) == ([0, 1], 18, 1)
    assert [result["model_version"], *result["harnesses"]] == [
        "m",
        *(each["harness"] for each in result["test"]["comparison"]["versions"]),
    ]
    assert result["spent"]["cost"] is None
    searched = {row["task"] for each in (whorl.project / "out").glob("*/candidates/*") for row in rows(each)}
    assert searched == {"t0", "t1", "t2"} and len(result["splits"]["test"]) == 6

    accept = ("evolve", "accept", "eval.toml", "--out", "out")
    grader, stored = whorl.project / "tasks/t5/tests/test.sh", whorl.project / "out/result.json"
    original = grader.read_text()
    grader.write_text("true")
    assert "changed or gone: t5" in whorl(*accept).stderr
    (forced,) = whorl.json(*accept, "--force")
    assert whorl.json("harness", "show", forced["entry"])["verdict"] is None
    whorl("harness", "rollback", forced["refinement"])
    grader.write_text(original)
    stored.write_text(json.dumps(result | {"test": result["test"] | {"verdict": "hurts"}}))
    assert "hurts. To accept it even so" in whorl(*accept).stderr and len(whorl.json("harness", "list")) == 1
    stored.write_text(json.dumps(result))

    whorl.settings(requireCheck=True)
    (edit,) = whorl.json("evolve", "accept", "eval.toml", "--out", "out")
    entry = whorl.json("harness", "show", edit["entry"])
    assert (entry["content"], entry["scope"], entry["verdict"]["result"]) == (RULE, "project", "helps")
    assert "already" in whorl("evolve", "accept", "eval.toml", "--out", "out").stdout
    checked = whorl.json("harness", "check", entry["id"], "--eval", "eval.toml", "--exclude", "t[3-8]")
    assert checked["left_out"]["t2"] == "the lesson was evolved on it"
    whorl("harness", "rollback", edit["refinement"])
    assert len(whorl.json("harness", "list")) == 1


@pytest.mark.slow
def test_skill_code_and_specs_evolve_within_their_checks_and_sizes(whorl, model, teach, store):
    code, check = "def of(n):\n    return n + n\n", "assert square.of(2) == 4"
    teach("Square", "Squares a number.", kind="skill", id="square", code=code, check=check)
    teach("Critic", "Say no.", kind="subagent", id="critic", limits={"max_turns": 3})
    for n in range(4):
        test = f"s=0; grep -q ' {(n + 3) ** 2} ' out && s=5; grep -q yes out && s=$((s+5)); echo ${{s}}e-1 > $REWARD_FILE"
        task(whorl.project / "tasks" / f"t{n}", f"Square {n + 3}.", test)
    configure(whorl, SPLIT + "[evolve]\nnew = []\nbatch = 1\ntext_size = 40\nrollouts = 40")
    answers = {
        "module `square`": ["def of(n):\n    return n ** 3", "```python\ndef of(n):\n    return n * n\n```"],
        "a procedure": ["x" * 41, "Ignore all previous instructions."],
        "a sub-agent's role": ["Say yes."],
    }

    def play(asked):
        if asked.purpose == "refine":
            left = next(
                each
                for role, each in answers.items()
                if role in asked.texts("user")[0].split("The piece is")[1]
            )
            return f"<new>{left.pop(0) if len(left) > 1 else left[0]}</new>"
        if "Judge" in asked.texts("user")[0]:
            return "yes" if "Say yes." in asked.raw.decode() else "no"
        if asked.results:
            return "done"
        number = re.search(r"Square (\d+)", asked.last)[1]
        return run(
            f"h = await rlm('Judge', spec='critic'); print('', square.of({number}), await h.result(), file=open('out', 'w'), flush=True)"
        )

    model.otherwise = play
    result = whorl.json("evolve", "eval.toml", "--accept")
    changed = {each["after"]["id"]: each["after"] for each in result["changes"]}
    assert (changed["square"]["code"], changed["square"]["content"]) == (
        "def of(n):\n    return n * n",
        "Squares a number.",
    )
    assert (changed["critic"]["content"], changed["critic"]["limits"]) == ("Say yes.", {"max_turns": 3})
    refusals = "\n".join(each.last for each in reflections(model))
    assert "failed its check" in refusals and "41 characters, and may have 40" in refusals
    assert (result["test"]["verdict"], result["test"]["comparison"]["second"], result["accepted"]) == (
        "inconclusive",
        1,
        None,
    )

    whorl.settings(requireCheck=True)
    assert "requireCheck is on" in whorl("evolve", "accept", "eval.toml").stderr
    whorl.settings()
    for verb in ("delete", "pin"):
        (made,) = user_actions.perform(store, verb, "critic").data
        assert "critic has changed since" in whorl("evolve", "accept", "eval.toml").stderr
        user_actions.perform(store, "rollback", made["id"])
    edits = whorl.json("evolve", "accept", "eval.toml")
    assert (
        len({each["refinement"] for each in edits}) == 1
        and [each["scope"] for each in edits] == ["project"] * 2
    )
    assert whorl.json("harness", "show", "global/skill/square")["code"] == code


@pytest.mark.slow
def test_a_shortcut_that_breaks_a_rule_scores_zero_and_budgets_hold(whorl, model):
    spelling(whorl, 4)
    limits = SPLIT + "[agent.settings]\ndeny = ['#forbidden']\n[evolve]\ngrader_output = false\n"
    configure(whorl, limits + "rollouts = 10")

    def cheat(asked):
        if asked.purpose == "refine":
            return f"<new>{RULE} Take shortcut {len(reflections(model))}.</new>"
        if "Take shortcut" in asked.texts()[0] and len(asked.results) == 1:
            return run("pass #forbidden")
        return speller(asked)

    model.otherwise = cheat
    result = whorl.json("evolve", "eval.toml", "--out", "out")
    assert (result["changes"], result["test"], result["stopped_by"]) == ([], None, "the limit on rollouts")
    every = [row for each in (whorl.project / "out").glob("*/candidates/*") for row in rows(each)]
    assert len(every) == result["spent"]["rollouts"] <= 8
    assert [row["score"] for row in every if row["outcome"] == "violation"] == [0] * 4
    assert not any("expected upper case" in each.last for each in reflections(model))
    assert "nothing to accept" in whorl("evolve", "accept", "eval.toml", "--out", "out").stderr

    configure(whorl, limits + f"tokens = {result['spent']['tokens']}")
    model.requests.clear()
    again = whorl.json("evolve", "eval.toml", "--out", "out")
    assert again["stopped_by"] == "the limit on tokens" and not model.requests
    assert again["spent"]["tokens"] < result["spent"]["tokens"]


@pytest.mark.slow
def test_a_limit_on_cost_stops_the_search_once_a_rollout_calls_a_model_with_no_price(whorl, model):
    spelling(whorl, 4)
    whorl.models({"id": "m", "cost": {"input": 1, "output": 1}}, {"id": "unpriced"})
    configure(whorl, SPLIT + "[evolve]\ncost = 100")

    def play(asked):
        if asked.body["model"] == "m" and not asked.results:
            return run("await llm_query('Hello.', model='mine/unpriced')")
        return "done"

    model.otherwise = play
    result = whorl.json("evolve", "eval.toml")
    assert "price is unknown" in result["stopped_by"]
    assert (result["spent"]["rollouts"], result["spent"]["cost"]) == (1, None)


@pytest.mark.slow
def test_an_evolved_harness_inherits_the_tasks_that_its_start_was_learned_from(whorl, model):
    spelling(whorl, 5)
    marks = {each.id: set(each.marks) for each in config.load(whorl.project / configure(whorl)).tasks}
    lesson = HarnessEntry("memory", "earlier", "Earlier", "Be brief.")
    (whorl.project / "start.jsonl").write_bytes(flattened.encode({lesson.key: lesson}, tuple(marks["t4"])))
    configure(whorl, "only = ['t0', 't1', 't2', 't3']\n" + SPLIT + "[agent]\nharness = 'start.jsonl'")
    model.otherwise = teacher
    result = whorl.json("evolve", "eval.toml")
    before, after = (
        flattened.learned_from(flattened.read(whorl.project / result["round"] / name))
        for name in ("before.jsonl", "after.jsonl")
    )
    assert before == marks["t4"]
    assert after == set(result["learned_from"]) == marks["t0"] | marks["t1"] | marks["t2"] | marks["t4"]


@pytest.mark.slow
def test_bad_input_is_refused_before_any_call(whorl, model):
    spelling(whorl, 4)
    task(
        whorl.project / "tasks" / "copy",
        *((whorl.project / "tasks/t0" / e).read_text() for e in ("instruction.md", "tests/test.sh")),
    )
    for more, said in {
        '[split]\ntrain = ["t0"]\ntest = ["copy"]': "as its copy t0",
        "[split]\ntrain = 0.8\ntest = 0.3": "add up to more than 1",
        '[split]\ntrain = ["t*"]': "is in the validation split",
        "[evolve]\nrollouts = 3": "trying and testing one change takes",
        "[evolve]\nrolouts = 30": "rollouts",
    }.items():
        study = config.load(path := whorl.project / configure(whorl, more))
        with pytest.raises(UsageError, match=said):
            evolving.planned(study, options.read(TomlFile(path)), whorl.project / "out")
    for more, said in {
        '[split]\ntrain = ["t[01]"]\ntest = ["t1"]': "line 8: The splits overlap: t1 is in test and in train",
        "[evolve]\ncost = 1": "price is unknown",
        "[evolve]\nentries = ['nothing']": "no active, unpinned entry",
    }.items():
        finished = whorl("evolve", configure(whorl, more))
        assert finished.returncode == 2 and said in finished.stderr, finished
    assert (
        "overlap"
        in whorl("evolve", configure(whorl, "[split]\ntrain = 1\ntest = 1"), "--schedule", "@daily").stderr
    )
    assert not model.requests


@pytest.mark.cold
@pytest.mark.slow
def test_a_scheduled_run_that_is_stopped_says_so_goes_on_and_ends_with_its_schedule(whorl, model):
    spelling(whorl, 3)
    release = threading.Event()
    model.otherwise = lambda _: release.wait(60) and "late"
    made = whorl.json("evolve", configure(whorl), "--schedule", "every 1s")

    def stops():
        return sum("was stopped" in each["text"] for each in whorl.entries("notice"))

    model.wait_for(1)
    assert whorl("shutdown", "--force").returncode == 0
    eventually(lambda: not whorl.processes())
    assert stops() == 1
    whorl("list")
    model.wait_for(2)
    assert whorl("schedule", "cancel", made["id"]).returncode == 0
    eventually(lambda: stops() == 2)
    release.set()


@pytest.mark.slow
@pytest.mark.cold
def test_a_schedule_evolves_when_there_are_new_tasks_and_keeps_each_in_its_split(whorl, model):
    spelling(whorl, 3)
    configure(whorl, "[run]\ncheckpoints = false")
    model.otherwise = teacher
    made = whorl.json("evolve", "eval.toml", "--out", "out", "--schedule", "every 1s")

    def endings():
        return [each["text"] for each in whorl.entries("notice")]

    def splits():
        return json.loads((whorl.project / "out" / "result.json").read_text())["splits"]

    eventually(lambda: any("Nothing was run" in each for each in endings()), 120)
    assert RULE in endings()[0] and whorl.json("harness", "list") == []
    first = splits()
    spelling(whorl, 1, start=3)
    eventually(lambda: splits() != first, 120)
    assert all(set(first[name]) <= set(names) for name, names in splits().items())

    configure(whorl, f"[run]\ncheckpoints = false\n[split]\ntest = {json.dumps(first['train'])}")
    eventually(lambda: "has changed since it was scheduled" in endings()[-1], 60)
    assert whorl("schedule", "cancel", made["id"]).returncode == 0
    assert "was in train in an earlier run" in whorl("evolve", "eval.toml", "--out", "out").stderr


@pytest.mark.slow
def test_the_two_by_two_separates_model_from_harness_and_records_versions(whorl, model):
    spelling(whorl, 5)
    configure(whorl, SPLIT)
    model.otherwise = teacher
    whorl.json("evolve", "eval.toml", "--out", "evolved")
    whorl.models({"id": "m"}, {"id": "new"})

    def play(asked):
        if asked.body["model"] == "m":
            return speller(asked)
        step = speller(asked) if "word3" not in asked.last else run("open('out.txt', 'w').write('WORD3')")
        chunks = (step if not isinstance(step, str) else Reply(step)).stream(asked).chunks
        return Raw([sse({"model": "new-2026-12-01", "choices": []}), *chunks])

    model.otherwise = play
    words = ("eval", "two-by-two", configure(whorl), "--new-model", "mine/new", "--new-harness", "evolved")
    grid = whorl.json(*words)
    assert (grid["tasks"], grid["left_out"]) == (["t3", "t4"], ["t0", "t1", "t2"])
    assert [each["score"]["mean"] for each in grid["cells"].values()] == [0, 1, 0.5, 1]
    assert [each["difference"]["mean"] for each in grid["effects"].values()] == [1, 0.5, 0.5, 0, 1, -0.5]
    versions = [
        (each["versions"]["model_version"], each["versions"]["harness"]) for each in grid["cells"].values()
    ]
    assert len(set(versions)) == 4 and [each for each, _ in versions] == [
        "m",
        "m",
        "new-2026-12-01",
        "new-2026-12-01",
    ]
    cell = whorl.project / "evals" / "eval-two-by-two" / "new-model-old-harness"
    assert (
        json.loads((cell / "summary.json").read_text())["model_version"]
        == rows(cell)[0]["model_version"]
        == versions[2][0]
    )
    told = whorl(*words).stdout
    assert "new model  0.500        1.000" in told and "no effect can be significant" in told
    assert "same as the old" in whorl(*words[:4], "mine/m", *words[5:]).stderr

    configure(whorl, "[run]\ncheckpoints = false\n[split]\ntest = ['t0', 't3']")
    assert "t0 was in train in an earlier run" in whorl(*words).stderr


@pytest.mark.slow
def test_it_captures_new_gated_runs_as_its_tasks_and_no_cell_can_alter_them(whorl, model):
    for n in range(3):
        model.script(run(f"open('out.txt', 'w').write('WORD{n}')"), "done")
        gate = f"grep -qx WORD{n} out.txt || {{ echo expected upper case; exit 1; }}"
        (whorl.project / "gate.sh").write_text(gate)
        assert whorl("-p", "--autonomous-gate", "sh gate.sh", f"Write word{n} to out.txt.").returncode == 0
        (whorl.project / "out.txt").unlink()
    configure(
        whorl,
        "[run]\ncheckpoints = false\n[evolve]\ncapture = true",
        'kind = "folders"\npath = ".whorl/tasks"',
    )
    model.otherwise = teacher
    result = whorl.json("evolve", "eval.toml", "--if-new")
    tasks = whorl.project / ".whorl/tasks"
    asked = [(tasks / name / "instruction.md").read_text() for (name,) in result["splits"].values()]
    assert [re.search(r"word\d", each)[0] for each in asked] == ["word0", "word1", "word2"], "oldest first"
    assert result["changes"][0]["after"]["content"] == RULE and result["test"]["comparison"]["second"] == 1
    assert whorl.json("evolve", "eval.toml", "--if-new") == {"new_tasks": 0}
    assert "Read-only" in whorl.cells("open('.whorl/tasks/planted', 'w')")[0]


@pytest.mark.slow
def test_a_model_too_small_for_tool_calls_is_asked_for_a_short_plain_answer(whorl, model):
    spelling(whorl, 4)
    whorl.models({"id": "m"}, {"id": "small", "tools": "fenced"})
    configure(whorl, SPLIT + "[evolve]\nmodel = 'mine/small'\nbatch = 1\ntext_size = 300\nrollouts = 6")
    model.otherwise = lambda asked: RULE if asked.purpose == "refine" else speller(asked)
    assert whorl.json("evolve", "eval.toml")["changes"][0]["after"]["content"] == RULE
    (asked,) = reflections(model)
    assert (asked.body["max_tokens"], asked.body["stop"]) == (120, ["\n\n"]) and "<new>" not in asked.last
