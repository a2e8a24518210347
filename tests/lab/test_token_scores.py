"""The experiment on replacing old outputs, with a scripted model that can only pass by following a pointer."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.scripted import run


def follow_the_pointer(asked):
    if asked.purpose == "summary":
        return "Some files were shown."
    if value := re.search(r"PORT = (\d+)", asked.last):
        return run(f"write('answer.txt', '{value[1]}')")
    pointer = re.search(r"print\(history.*\)", "\n".join(asked.results))
    return run(pointer[0]) if pointer and "answer.txt" not in asked.results[-1] else "done"


def copy_what_is_in_view(asked):
    value = re.search(r"(?:PORT|RETRIES) = (\d+)", asked.results[0])
    return run(f"write('answer.txt', '{value[1]}')")


@pytest.mark.slow
def test_the_arms_differ_as_meant_a_second_run_resumes_and_a_loss_fails(whorl, model):
    whorl.models({"id": "m", "contextWindow": 16_384, "cost": {"input": 0, "output": 0}})
    model.otherwise = follow_the_pointer
    command = [sys.executable, "-m", "benchmarks.token_scores", whorl.root / "out", "--model", "mine/m"]

    def experiment(tasks, *flags, code=0):
        options = {"cwd": Path(__file__).parents[2], "env": whorl.env, "capture_output": True, "text": True}
        finished = subprocess.run([*command, "--tasks", tasks, *flags], **options)
        assert finished.returncode == code, finished.stdout + finished.stderr
        return finished.stdout

    printed = experiment("1")
    assert re.search(r"recall-port +on +1 .*used history", printed), printed
    assert re.search(r"recall-port +off +0 ", printed)
    model.requests.clear()
    model.otherwise = "done"
    assert "over 2 tasks" in experiment("2")
    assert not any(b"PORT" in asked.raw for asked in model.requests)
    model.otherwise = lambda asked: copy_what_is_in_view(asked) if len(asked.results) == 5 else "done"
    printed = experiment("2", "--against", "whole", code=1)
    assert re.search(r"reread-retries +on +0 ", printed) and re.search(r"reread-retries +whole +1 ", printed)
