"""All of `whorl train` that runs without torch. Rollouts are real, and a script stands in for sampling."""

import json
import os

import aiohttp
import numpy as np
import pytest

from testbed.llamas import TOOL_TEMPLATE, checkpoint, save
from testbed.studies import configure, task
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import Home
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.records import HarnessEntry
from whorl.lab import config
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.rollouts.runner import Lab
from whorl.lab.train import original
from whorl.lab.train.card import Card, card_of
from whorl.lab.train.folder import Step, TrainingFolder
from whorl.lab.train.groups import Groups, episodes, rewards
from whorl.lab.train.options import Options
from whorl.lab.train.server import Server
from whorl.lab.train.tree import Call, packs


@pytest.fixture
def project(whorl):
    for name in ("one", "two", "held"):
        task(whorl.project / "tasks" / name, f"Do {name}.", f"test -f {name}")
    save(whorl.project / "tiny", checkpoint(max_position_embeddings=8192))
    configure(whorl, '[split]\ntrain = ["one", "two"]\ntest = ["held"]\n[limits]\nturns = 2')
    return whorl.project


@pytest.fixture
async def lab(whorl):
    async with Lab.opened(Home(whorl.home), whorl.env) as lab:
        yield lab


def evolved_on(*tasks):
    lesson = HarnessEntry("memory", "a", "A lesson", "Be brief.")
    return flattened.encode({lesson.key: lesson}, tuple(mark for each in tasks for mark in each.marks))


class Script:
    """The tiny model's tokens are bytes, from 3 on. It says the reply whose cue is last in the prompt."""

    endings = {2}

    def __init__(self, replies):
        self.replies = replies

    def text(self, tokens):
        return bytes(each - 3 if each < 259 else 32 for each in tokens if each > 2).decode()

    def advance(self, calls):
        for call in calls:
            reply = self.replies[max(self.replies, key=self.text(call.prompt).rfind)]
            call.sampled.append([*(byte + 3 for byte in reply.encode()), 2][len(call.sampled)])


@pytest.mark.parametrize(
    ("more", "name", "complaint"),
    [
        ('[split]\ntrain = ["one"]\ntest = ["on*"]', "local/./tiny", "The splits overlap: one is in"),
        ("[train]\ngroup = 1", "local/./tiny", "line 7"),
        ("", "mine/m", "mine/m is not a local model"),
        ("", "local/./other", "runs from a GGUF file"),
        ('[split]\ntest = ["held"]', "local/./taught", "held is in test, and"),
        ("", "local/./tiny", "needs the extra `train`"),
        ('[split]\ntest = ["held"]\n[agent]\nharness = "evolved.jsonl"', "local/./tiny", "the harness has"),
        ('[agent.settings]\nfallbackModel = "mine/m"', "local/./tiny", "cannot be on in training"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_refused_before_anything_is_written(whorl, project, more, name, complaint):
    save(project / "other", {"model.gguf": b"GGUF"})
    [held] = [each for each in config.load(project / "eval.toml").tasks if each.id == "held"]
    (project / "evolved.jsonl").write_bytes(evolved_on(held))
    card = {"version": 1, "base": "local/a/b", "tasks": {"renamed": held.digest}}
    save(project / "taught", checkpoint() | {"whorl-train.json": json.dumps(card).encode()})
    finished = whorl("train", configure(whorl, more), "--model", name, "--out", "out")
    assert (finished.returncode, finished.stdout) == (2, "")
    assert complaint in finished.stderr
    assert not (project / "out").exists()


async def test_a_model_that_would_not_run_in_fenced_mode_is_refused(project, lab):
    model = save(project / "native", checkpoint(f"{TOOL_TEMPLATE}<think>"))
    with pytest.raises(UsageError, match="only fenced-code mode"):
        await original.check_runs(f"local/{model}", lab)


@pytest.mark.slow
async def test_a_step_is_real_rollouts_that_see_neither_tasks_nor_results(whorl, project, lab):
    study = await lab.checked(config.load(project / "eval.toml").with_model("local/./tiny"))
    tasks, out, scratch_root = {each.id: each for each in study.tasks}, project / "out", whorl.root / "tmp"
    save(out, {"steps.json": b"{}"})
    paths = [str(each) for each in (project / "tasks/held/instruction.md", out / "steps.json", "one")]
    cell = f"```py\nimport os; open('one', 'w'); print(list(map(os.path.exists, {paths})))\n```\nDropped."
    script = Script({"Do one.": cell, "Do two.": "No.\n[cell output] never said", "[cell output]": "Done."})
    groups = Groups(lab, study, b"", 2, out, scratch_root)

    done, _, refused, _ = played = await groups.play([tasks["one"]] * 2 + [tasks["two"]] * 2, 3, script)

    assert [(each.reward, len(each.calls)) for each in played] == [(1, 2), (1, 2), (0, 1), (0, 1)]
    base = await lab.host.local.endpoint(str(project / "tiny"), lab.env, lambda _: None)
    assert {each.row.model_version for each in played} == {f"{base.weights} in training step 3"}
    assert [script.text(each.sampled) for each in done.calls] == [cell, "Done."]
    history = script.text(done.calls[1].prompt)
    assert history.startswith(" system: You do tasks by running Python")
    assert "[cell output]\n[False, False, True]" in history
    assert "Dropped" not in history
    assert (refused.row.answer, script.text(refused.calls[0].sampled)) == ("No.", "No.\n[cell output]")

    with pytest.raises(WhorlError, match="Sampling failed"):
        await groups.play([tasks["one"]] * 2, 2, Script({}))


async def test_the_policy_answers_only_a_rollouts_key(lab):
    server = Server(Script({}), lab.host.local, "tiny", 1, lab.env)
    server.add_rollout()
    async with server.listening(), aiohttp.request("POST", f"{server.url}/chat/completions") as response:
        assert response.status == 401


def test_only_a_harness_failure_is_excused_and_no_failure_outranks_honest_work():
    def group(*scores):
        failures = ("violation", "grader failure", "model failure", "harness failure")
        ends = [*((each, "completed") for each in scores), *((0.0, each) for each in failures)]
        return [Row(task="t", repeat=0, score=score, outcome=outcome) for score, outcome in ends]

    assert rewards(group(0.5, 1)) == [0.5, 1, 0, 0, 0, None]
    assert rewards(group(-5, -2)) == [-5, -2, -5, -5, -5, None]


def test_a_group_of_equal_rewards_teaches_nothing():
    def teaches(*scores):
        rows = [Row(task="t", repeat=0, score=each, outcome="completed") for each in scores]
        rows.append(Row(task="t", repeat=0, score=0, outcome="harness failure"))
        return {each.teaches for each in episodes(rows, [[] for _ in rows])}

    assert (teaches(0.3, 0.3, 0.3), teaches(0.3, 0.3, 0.4)) == ({False}, {True})


@pytest.mark.slow
def test_the_two_by_two_leaves_out_all_that_a_trained_model_learned_from(whorl, project):
    task(project / "tasks" / "three", "Do three.", "test -f three")
    configure(whorl, "[limits]\nturns = 1\n[run]\ncheckpoints = false")
    tasks = {each.id: each for each in config.load(project / "eval.toml").tasks}
    first = card_of(project / "tiny").trained("a", [tasks["one"]], evolved_on(tasks["three"]), Options())
    (project / "out").mkdir()
    with TrainingFolder(project / "out").writing_model(
        first.trained("b", [tasks["two"]], b"", Options())
    ) as partial:
        save(partial, checkpoint(max_position_embeddings=8192))
    (project / "tasks/one/tests/test.sh").write_text("test -s one")
    (project / "tasks/two").rename(project / "tasks/renamed")
    (project / "new.jsonl").write_bytes(evolved_on())
    whorl.env |= {"LLAMA_ARG_N_PREDICT": "1", "OMP_THREAD_LIMIT": "1"}
    (project / "eval.toml").write_text((project / "eval.toml").read_text().replace("mine/m", "local/./tiny"))
    words = ("--new-model", "local/out/model", "--new-harness", "new.jsonl", "--json")
    finished = whorl("eval", "two-by-two", "eval.toml", *words, timeout=600)
    assert finished.returncode == 0, finished.stderr
    grid = json.loads(finished.stdout)
    assert (grid["tasks"], grid["left_out"]) == (["held"], ["one", "renamed", "three"])


def test_each_sampled_token_and_no_other_is_scored_after_just_what_it_followed():
    first = Call([1, 2, 3], [4, 5, 6])
    extended, rewritten = Call([1, 2, 3, 4, 5, 6, 70, 71], [8, 9]), Call([1, 2, 3, 4, 70, 71], [8, 9])
    calls = [first, extended, rewritten, Call([1, 2, 3], [4, 7]), Call([20], [21])]
    [pack] = packs(calls)
    size, tokens, depths = len(pack.tree), np.array(pack.tree.tokens), np.array(pack.tree.depths)
    mask = pack.tree.attention_mask(pack.paths, 0, size)
    followed = [each.prompt + each.sampled[:at] for each in calls for at in range(len(each.sampled))]
    assert [tokens[mask[node]].tolist() for node in pack.scored] == followed
    assert [depths[mask[node]].tolist() for node in pack.scored] == [[*range(len(each))] for each in followed]
    assert size == 13
    assert (pack.tree.attention_mask(pack.paths, 4, 11) == mask[4:11, :11]).all()


def test_turns_that_extend_each_other_share_a_pack_and_long_rollouts_do_not():
    calls = [Call([name] * length, [9]) for name in (1, 2) for length in (1000, 3000, 5000)]
    assert [each.calls for each in packs(calls)] == [calls[:4], calls[4:]]
    assert not list(packs([]))


def take_step(folder, number):
    saved = folder.checkpoints / f"checkpoint-{number}"
    saved.mkdir(parents=True)
    row = Row(task="t", repeat=number, score=1, outcome="completed")
    folder.commit(Step(number, 1, 1, 0, 5, 0, 1), [row], saved)


def test_a_run_goes_on_from_its_last_whole_step_and_only_unchanged(tmp_path):
    folder, record = TrainingFolder(tmp_path), {"[train]": {"rank": 8}}
    with folder.opened(record, 5):
        for number in (1, 2, 3):
            take_step(folder, number)
        with pytest.raises(UsageError, match="Another run"), TrainingFolder(tmp_path).opened(record, 5):
            pass
    folder.checkpoint.rename(folder.checkpoints / "checkpoint-3")  # as a kill just before the end leaves it
    (folder.checkpoints / "2").mkdir()
    for changed, steps, what in (({"[train]": {"rank": 4}}, 5, r"\[train\]"), (record, 1, "steps")):
        with pytest.raises(UsageError, match=f"a change to {what}"), folder.opened(changed, steps):
            pass
    with folder.opened(record, 2):
        assert (os.listdir(folder.checkpoints), len(folder.steps()), len(ResultsFolder(tmp_path).rows())) == (
            ["2"],
            2,
            2,
        )
        with pytest.raises(KeyboardInterrupt), folder.writing_model(Card("b", {})):
            raise KeyboardInterrupt
        assert not list(tmp_path.glob("*model*"))
        with folder.writing_model(Card("b", {})):
            pass
    with pytest.raises(UsageError, match="a change to steps"), folder.opened(record, 3):
        pass


def test_a_folder_with_someone_elses_files_is_left_alone(tmp_path):
    (tmp_path / "checkpoints" / "mine").mkdir(parents=True)
    with pytest.raises(UsageError, match="not from training"), TrainingFolder(tmp_path).opened({}, 1):
        pass
    assert (tmp_path / "checkpoints" / "mine").exists()
