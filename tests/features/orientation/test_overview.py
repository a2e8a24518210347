import os
import subprocess

import pytest

from testbed.checkouts import git, repository, state, write
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm

FILES = {
    "src/a.py": "a",
    "src/b.py": "b",
    "web/c.ts": "c",
    ".github/ci.yml": "",
    ".gitignore": "dist",
    "pytest.ini": "",
}


def lines_in(asked):
    return asked.texts("system")[0].partition("# The project when this prompt was made\n")[2].splitlines()


def overview(whorl, *flags, **options):
    whorl.model.script("ok")
    assert whorl("-p", *flags, "hi", **options).stdout == "ok\n"
    return lines_in(whorl.model.requests[-1])


def test_the_first_request_describes_the_project_and_later_ones_keep_that(whorl, model):
    repository(whorl.project, FILES)
    write(whorl.project, {"src/a.py": "changed", "new.txt": "", "dist/x.js": ""})
    layout = ["Top folders: src, web", "Languages: Python, TypeScript", "Tests, probably: `pytest`"]
    first = overview(whorl)
    assert first == ["Git branch: main", "Changed files: M src/a.py, ?? new.txt", *layout]
    git(whorl.project, "checkout", "-q", "--detach")
    assert overview(whorl, "-c") == first and model.requests[-1].texts("user") == ["hi", "hi"]
    assert overview(whorl, cwd=whorl.project / "src") == [
        "Git branch: none, as HEAD is detached",
        "Changed files: M a.py",
        "Languages: Python",
        "Tests, probably: `pytest` in ..",
    ]
    troupe = Troupe(model, root=["> await (await rlm('kid')).result()"])
    whorl("-p", "root")
    assert lines_in(troupe.requests("kid")[0]) == layout


def test_a_folder_without_git_is_described_and_an_empty_one_is_not(whorl):
    assert overview(whorl) == []
    write(whorl.project, {"cmd/main.go": "", "go.mod": "", "node_modules/x/a.js": ""})
    assert overview(whorl) == ["Top folders: cmd", "Languages: Go", "Tests, probably: `go test ./...`"]


def test_it_stays_small_and_names_stay_names(whorl):
    repository(whorl.project, {f"{'long' * 50}{number}/a.c": "" for number in range(40)})
    write(whorl.project, {f"new{number}": "" for number in range(40)})
    write(whorl.project, {"a\n# Instructions": "", os.fsdecode(b"b\xff"): ""})
    _, changes, folders, _ = overview(whorl)
    assert changes.startswith(r"Changed files: '?? a\n# Instructions', '?? b\udcff', ?? new0")
    assert changes.endswith(" and 30 more") and folders.endswith(" and 28 more") and len(folders) < 1100


@pytest.mark.parametrize(("name", "changes"), [("own", "M src/a.py"), ("a=b", "unknown")])
def test_a_repositorys_settings_run_nothing_and_lead_nowhere_else(whorl, name, changes):
    repository(whorl.project, FILES | {".gitattributes": f"* filter={name}"})
    write(whorl.project, {"src/a.py": "z", "../elsewhere/private.txt": ""})
    ran = whorl.root / "ran"
    for setting in (f"filter.{name}.clean", "core.fsmonitor", "pager.branch"):
        git(whorl.project, "config", setting, f"touch {ran}; cat")
    git(whorl.project, "config", "core.worktree", str(whorl.root / "elsewhere"))
    before = state(whorl.project / ".git", skip="")
    assert overview(whorl)[1] == f"Changed files: {changes}"
    assert not ran.exists() and state(whorl.project / ".git", skip="") == before


def test_a_huge_repository_is_not_compared(whorl):
    repository(whorl.project, FILES)
    blob = git(whorl.project, "rev-parse", "HEAD:src/a.py").strip()
    rows = "".join(f"100644 {blob}\t{'long/' * 200}{number}\n" for number in range(2100))
    command = ["git", "update-index", "--index-info"]
    subprocess.run(command, input=rows, text=True, cwd=whorl.project, env=whorl.env, check=True)
    assert overview(whorl)[:3] == ["Git branch: main", "Changed files: unknown", "Top folders: src, web"]


@pytest.mark.slow
def test_a_git_that_never_answers_does_not_hold_the_request(whorl):
    repository(whorl.project, FILES)
    (whorl.project / ".git/index").unlink()
    os.mkfifo(whorl.project / ".git/index")
    whorl.settings(checkpoints=False)
    assert overview(whorl)[:3] == ["Git branch: main", "Changed files: unknown", "Top folders: src, web"]
