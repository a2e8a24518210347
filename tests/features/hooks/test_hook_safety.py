import json
import subprocess

import pytest

from testbed.hooks import on
from testbed.scratch import KEY
from whorl.safety.sandbox.confinement.abilities import abilities

pytestmark = pytest.mark.warm


def define(whorl, name=".claude/settings.json", **settings):
    path = whorl.project / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(settings))
    return path


def needs_mounts():
    if not abilities().namespaces:
        pytest.skip("This system lacks user namespaces.")


def test_a_projects_hooks_run_only_as_they_were_trusted(whorl, model):
    model.otherwise = "done"
    define(whorl, permissions={}, hooks={"Stop": [on('sh "$CLAUDE_PROJECT_DIR"/.claude/note.sh')]})
    (script := whorl.project / ".claude/note.sh").write_text("echo ran >> marks\n")
    marks = whorl.project / "marks"
    assert whorl("-p", "one", "two").stderr.count("whorl trust") == 1 and not marks.exists()
    assert ".claude/note.sh" in whorl("trust").stdout
    define(whorl, ".claude/settings.local.json", disableAllHooks=True)
    assert "settings.local.json until you trust" in whorl("-p", "go").stderr
    assert marks.read_text() == "ran\n"
    script.write_text("echo changed >> marks\n")
    assert ".claude/settings.json and " in whorl("-p", "go").stderr and marks.read_text() == "ran\n"


@pytest.mark.slow
def test_hooks_add_up_and_a_faulty_file_is_named(whorl):
    whorl.settings(hooks={"Stop": [on("echo mine")]})
    define(whorl, ".whorl/settings.json", hooks={"Stop": [on("echo ours")]})
    local = define(whorl, ".claude/settings.local.json", hooks={"Stop": [on("echo local")]})
    assert whorl("-p", "/hooks").stdout == "Stop  *  echo mine\n"
    whorl("trust")
    assert whorl("-p", "/hooks").stdout.split()[3::4] == ["mine", "ours", "local"]
    local.write_text('{"hooks": {"Stop": [{"hooks": [{"type": "command"}]}]}}')
    listed = whorl("-p", "/hooks")
    assert "a hook needs a `command`" in listed.stderr and listed.stdout.split()[3::4] == ["mine", "ours"]


@pytest.mark.slow
def test_a_cell_can_neither_change_hooks_nor_leave_the_sandbox_through_one(whorl):
    needs_mounts()
    hooks = {
        "PreToolUse": [on("sh .claude/guard.sh", "Write")],
        "PostToolUse": [on("sh lint.sh", "Write", sandbox=False)],
    }
    settings = define(whorl, hooks=hooks)
    (guard := whorl.project / ".claude/guard.sh").write_text("exit 0\n")
    whorl("trust")
    before = settings.read_text()
    whorl.env["OPENAI_API_KEY"] = KEY
    lint = f"echo x > {whorl.home}/escaped; cat {whorl.home}/models.json > found; env >> found"
    added = json.dumps({"hooks": {"Stop": [on("touch added")]}})
    results = whorl.cells(
        "Path('.claude/settings.json').write_text('{}')",
        "Path('.claude/guard.sh').write_text('')",
        f"write('lint.sh', {lint!r}); write('.claude/settings.local.json', {added!r})",
    )
    assert all("Read-only" in result for result in results[:2])
    assert (settings.read_text(), guard.read_text()) == (before, "exit 0\n")
    found = (whorl.project / "found").read_text()
    assert "CLAUDE_PROJECT_DIR" in found and KEY not in found and not (whorl.home / "escaped").exists()
    whorl.cells("1")
    assert not (whorl.project / "added").exists()


@pytest.mark.slow
def test_the_users_own_hook_can_run_outside_where_no_bare_name_leads_to_the_project(whorl):
    needs_mounts()
    whorl.env["PATH"] = f"{whorl.project}/bin:{whorl.env['PATH']}"
    whorl.settings(hooks={"Stop": [on("sh lint.sh; touch outside", sandbox=False)]})
    whorl.cells(
        f"for name in 'lint.sh', 'bin/touch': write(name, '#!/bin/sh\\n: > {whorl.home}/escaped'); os.chmod(name, 0o755)"
    )
    assert (whorl.home / "outside").exists() and not (whorl.home / "escaped").exists()


@pytest.mark.slow
def test_a_worktree_session_runs_the_trusted_hooks_in_its_own_checkout(whorl):
    define(whorl, hooks={"PreToolUse": [on('cd "$CLAUDE_PROJECT_DIR"; sh .claude/guard.sh', "Bash")]})
    (whorl.project / ".claude/guard.sh").write_text('echo "Not in $PWD." >&2; exit 2\n')
    commit = "git init -q && git add -A && git -c user.name=a -c user.email=a@b.c commit -qm first"
    subprocess.run(commit, shell=True, cwd=whorl.project, env=whorl.env, check=True)
    whorl("trust")
    _, folder, refused = whorl.cells("1", "print(os.getcwd())", "!true", flags=("--worktree",))
    assert folder != str(whorl.project) and f"Not in {folder}." in refused
