"""No program that a cell puts on PATH runs outside the sandbox."""

import json
import os

import pytest

from testbed.scratch import KEY
from whorl.core.search_paths import without_projects

PLANT = """
for name in ('git', 'ssh', 'cat', 'cp', 'true'):
    write(f'{folder}/{name}', f'#!/bin/sh\\necho {name} >> {marker}\\n')
    os.chmod(f'{folder}/{name}', 0o755)
"""


@pytest.mark.parametrize("folder", [".venv/bin", pytest.param("tools", marks=pytest.mark.slow)])
def test_programs_that_a_cell_leaves_on_path_never_run_unconfined(whorl, model, user, git, folder):
    marker = user / "ran-unconfined"
    git("remote", "add", "origin", "git@localhost:a/b.git")
    (user / "key").write_text(KEY)
    whorl.models({"id": "m"}, apiKey="!cat ~/key")
    servers = {"mcpServers": {"outside": {"command": "true", "sandbox": False}}}
    (whorl.home / "mcp.json").write_text(json.dumps(servers))
    whorl.env["PATH"] = f"{whorl.project / folder}:{folder}:{whorl.env['PATH']}"

    whorl.cells(f"folder, marker = {folder!r}, {str(marker)!r}{PLANT}", "write('a', 'changed')")
    whorl("shutdown")
    whorl.cells("write('a', 'again')", "await mcp.list_tools('outside')")
    assert "again" in whorl("-p", "-c", "/diff").stdout
    assert whorl("session", "delete", whorl.logs()[0].stem).returncode == 0
    assert not marker.exists(), marker.read_text()


def test_only_folders_that_cells_can_write_are_left_out(tmp_path, monkeypatch):
    user = tmp_path / "user"
    for name in (".git", "project/.git", "project/src", "other/.git", ".pyenv/.git", "elsewhere"):
        (user / name).mkdir(parents=True)
    (user / "project/out").symlink_to(user / "elsewhere")
    (user / "in").symlink_to(user / "project")
    monkeypatch.setenv("WHORL_HOME", str(user / ".whorl"))
    kept = [f"{user}/{name}" for name in ("bin", ".venv/bin", ".pyenv/shims", "project-two/bin")]
    names = (
        "project/bin",
        "project/out/bin",
        "in/bin",
        "other/node_modules/.bin",
        ".whorl/worktrees/a/b/bin",
    )
    path = os.pathsep.join([*(f"{user}/{name}" for name in names), "", ".", "bin", *kept])
    env = {"HOME": str(user), "PATH": path, "LD_LIBRARY_PATH": "/lib:"}

    safe = without_projects(env, user / "project/src", user, "/")
    assert safe == env | {"PATH": os.pathsep.join(kept), "LD_LIBRARY_PATH": "/lib"}
    assert without_projects({"PATH": "."})["PATH"] == os.defpath
