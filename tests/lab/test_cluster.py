"""`whorl eval --ray`."""

import json
import os
import socket
import subprocess

import pytest

from testbed import cluster, extras
from testbed.studies import configure, rows, task


@pytest.mark.slow
def test_a_wrong_address_is_named_before_ray_is_loaded(whorl):
    task(whorl.project / "tasks" / "a", "go", "true")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{unused.getsockname()[1]}"
        for address, said in ((closed, f"no Ray cluster at {closed}"), ("nonsense", "takes HOST:PORT")):
            finished = whorl("eval", configure(whorl), "--ray", address)
            assert finished.returncode == 2 and said in finished.stderr


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_every_rollout_ends_once_though_a_node_is_killed(tmp_path):
    python = extras.environment(tmp_path / "venv", "ray") / "python"
    finished = subprocess.run(
        cluster.command(python, tmp_path),
        cwd=extras.ROOT,
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    seen, out = json.loads(finished.stdout.splitlines()[-1]), tmp_path / "project" / "out"
    assert seen["exit"][0] == 0, seen["exit"][1]
    found = rows(out)
    assert sorted((each["task"], each["outcome"], each["score"]) for each in found) == [
        (name, "completed", 1) for name in "abcd"
    ]
    assert sorted(each["attempts"] for each in found) == [1, 1, 1, 2]
    assert seen["keys"] == ["Bearer the-key-of-the-nodes"] * 10
    for row in found:
        assert row["answer"].split()[0] == "0" and "the-grader" not in row["answer"]
        assert "touch answer" in (log := out / row["transcript"]).read_text()
        assert os.readlink(log.parent / "workspace" / "link") == "/etc/hosts"
    assert seen["stopped"] == 130 and not rows(tmp_path / "project" / "stopped")
    assert seen["unlike"][0] == 2 and "another context window for mine/m" in seen["unlike"][1]
    assert not rows(tmp_path / "project" / "unlike")
