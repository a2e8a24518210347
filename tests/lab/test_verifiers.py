"""Whorl under verifiers' own runner."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed import cluster, extras
from testbed.scratch import download_variables
from whorl.core.clock import Clock
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.store import Harness, shared_ledgers

CONFIG = """
model = "the-policy"
max_concurrent = 2
output_dir = "out"
run.name = "run"
env.taskset.id = "errands"
[env.agent]
max_turns = 8
runtime.type = "subprocess"
harness.id = "whorl-verifiers"
harness.ledger = "{ledger}"
harness.skills = ["{skill}"]
harness.settings.rules = ["Never guess."]
harness.settings.maxOutage = 0
harness.settings.sandbox = "off"
"""
SET_UP = """
import asyncio, whorl_verifiers
from verifiers.v1.runtimes import SubprocessConfig, make_runtime
from whorl.lab.verifiers.config import Config
async def install(runtime):
    await runtime.start()
    await whorl_verifiers.Whorl(Config()).setup(runtime)
    await runtime.stop()
asyncio.run(install(make_runtime(SubprocessConfig())))
"""
REFUSALS = """
import json, sys, pydantic
from whorl.lab.verifiers.config import Config
for given in json.loads(sys.argv[1]):
    try:
        print(Config(**given).read_ledger())
    except pydantic.ValidationError as error:  # which verifiers shows with no traceback
        print(*error.errors()[0]["loc"], error.errors()[0]["msg"])
"""

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def leaves(trace):
    return len(trace["nodes"]) - len({node.get("parent") for node in trace["nodes"]} - {None})


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """`WHORL_VERIFIERS_ENV` names an environment that has the extra already."""
    if given := os.environ.get("WHORL_VERIFIERS_ENV"):
        return Path(given, "bin")
    return extras.environment(tmp_path_factory.mktemp("verifiers") / "venv", "verifiers")


def test_a_bad_configuration_is_refused_as_it_is_read(whorl, programs):
    (whorl.project / "damaged.jsonl").write_text('{"type": "harness", "version": 1}\nnot JSON\n')
    cases = {
        "b''": {"settings": {"autoRefine": "false"}},  # as the command line gives it, which is sound
        "Did you mean maxDepth?": {"settings": {"maxDepht": 1}},
        "`maxDepth`": {"settings": {"maxDepth": "deep"}},
        "autoRefine": {"settings": {"autoRefine": True}},
        "fallbackModel": {"settings": {"fallbackModel": "other/model"}},
        "use settings.deny": {"disabled_tools": ["ipython"]},
        "context_window": {"context_window": 0},
        "there is no file missing.jsonl": {"ledger": "missing.jsonl"},
        "is not a whole harness": {"ledger": "damaged.jsonl"},
    }
    words = [programs / "python", "-c", REFUSALS, json.dumps([*cases.values()])]
    said = subprocess.check_output(words, cwd=whorl.project, env=whorl.env, text=True).splitlines()
    assert [line for cause, line in zip(cases, said, strict=True) if cause not in line] == []


def test_verifiers_runs_whorl_and_gets_rewards_and_unbroken_traces(whorl, programs):
    root = whorl.root
    whorl.go_online()
    env = whorl.env | {"SCRIPTED_API_KEY": "made-up", "PYTHONPATH": str(Path(__file__).with_name("tasksets"))}
    env["PATH"] += f"{os.pathsep}{Path(extras.UV).parent}"
    index = download_variables()
    # The runner will have no package index, and will find Whorl installed.
    subprocess.run([programs / "python", "-c", SET_UP], env=env | index, check=True)

    lesson = EditRequest(
        "create", "memory", "global", None, {"title": "Safes", "content": "Try the left side."}
    )
    Harness(shared_ledgers(whorl.home / "harness", whorl.project), Clock()).commit([lesson], "test", "a test")
    (skill := root / "counting").mkdir()
    (skill / "SKILL.md").write_text("---\nname: counting\ndescription: Counts sheep.\n---\nOne, two.")
    Path(env["HOME"], "AGENTS.md").write_text("The user's own words.")
    (root / "eval.toml").write_text(CONFIG.format(ledger=whorl.home / "harness/global.jsonl", skill=skill))
    command = [*cluster.command(Path(sys.executable), root, "testbed.errands"), programs]
    finished = subprocess.run(command, cwd=extras.ROOT, env=env, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    seen = json.loads(finished.stdout)
    assert (seen["exit"][0], seen["left"]) == (0, []), seen["exit"][1]

    episodes = map(json.loads, (root / "out/run/traces.jsonl").read_text().splitlines())
    traces = {trace["task"]["data"]["name"]: trace for each in episodes for trace in each["traces"]}
    assert {
        name: (each["stop_condition"], [reward["score"] for reward in each["rewards"].values()], leaves(each))
        for name, each in traces.items()
    } == {
        "solves": ("agent_completed", [1, 1], 3),  # the root, its sub-agent and its query
        "fumbles": ("agent_completed", [1, 1], 1),
        "talks": ("user_closed", [1, 1], 1),
        "idles": ("agent_completed", [0, 0], 1),
        "endless": ("max_turns", [1, 0], 1),
        "overflows": ("context_length", [1, 0], 1),
        "mute": ("empty_reply", [1, 0], 1),
        "refused": ("provider_error", [], 1),
        "slow": ("agent_timeout", [1, 0], 1),
    }
    assert sum(len(each["calls"]) for each in traces.values()) == len(seen["requests"])
    assert {each["model"] for each in seen["requests"]} == {"the-policy"}
    assert traces["solves"]["metrics"] == {"cells": 4, "tool_failures": 0, "subagents": 1, "violations": 0}

    def said(name, role):
        return [
            each["message"]["content"] for each in traces[name]["nodes"] if each["message"]["role"] == role
        ]

    system = said("idles", "system")[0]
    assert system.endswith("Be brisk.") and "The user's own words" not in system
    assert all(each in system for each in ("Never guess.", "Try the left side.", "Counts sheep."))
    assert said("idles", "user") == ["idles `it` $(now)"]
    assert "image_url" in json.dumps(said("talks", "user")[0])
    assert "Nothing can be hidden" in said("fumbles", "tool")[1]
    assert "The only model here" in said("fumbles", "tool")[2]
    looked = said("solves", "tool")[2]
    assert looked.startswith("True") and "redacted" not in looked
    assert not list(Path(env["HOME"]).glob(".cache/verifiers/runtimes/*-whorl-*"))
