import re

import pytest

from testbed.checkouts import git, repository, write
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm


def test_instruction_files_load_from_general_to_specific(whorl, model):
    (whorl.home / "AGENTS.md").write_text("rule of whorl home")
    (whorl.root / "user" / "CLAUDE.md").write_text("rule of user home")
    (whorl.root / "CLAUDE.md").write_bytes("rule of parent é\r\n".encode("utf-16"))
    (whorl.project / "AGENTS.md").write_bytes(b"\xef\xbb\xbfrule of project")
    (whorl.project / "CLAUDE.md").write_text("rule of the file that AGENTS.md replaces")
    model.otherwise = "ok"
    whorl("-p", "hi")
    whorl("-p", "hi", "--no-context-files")
    loaded, skipped = (
        re.findall(r"(?m)^rule of (.*)$", asked.texts("system")[0]) for asked in model.requests
    )
    assert loaded == ["whorl home", "user home", "parent é", "project"]
    assert skipped == []


def test_a_changed_file_reaches_a_resumed_session_once_and_keeps_the_prefix(whorl, model):
    (whorl.project / "AGENTS.md").write_text("Use tabs.")
    model.otherwise = "ok"
    whorl("-p", "one")
    (whorl.project / "AGENTS.md").write_text("Use spaces.")
    whorl("-p", "-c", "two")
    whorl("-p", "-c", "three")
    assert model.requests[2].texts("system") == model.requests[0].texts("system")
    assert sum("Use spaces." in text for text in model.requests[2].texts("user")) == 1


def rules(text):
    return re.findall(r"(?m)^rule of (.*)$", text)


def first_prompt(whorl, *flags, **options):
    """The rules that a new session starts with, and what its user is told."""
    whorl.model.script("ok")
    finished = whorl("-p", *flags, "hi", **options)
    assert finished.stdout == "ok\n", finished
    return rules(whorl.model.requests[-1].texts("system")[0]), finished.stderr


IMPORTS = """rule of project
@docs/style.md
- See @docs/a\\ b.md, (@docs\\windows.md) and **@docs/__init__.md#top**.
    - @"docs/c d.md"

Ask @alice or bob@docs/no.md, not `@docs/no.md` or ``a ` @docs/no.md``. @docs/gone.md
<!-- @docs/no.md -->

```sh
@docs/no.md
```
"""


def test_claude_codes_files_are_read_with_their_imports(whorl):
    user = whorl.root / "user"
    write(user, {".claude/CLAUDE.md": "rule of user\n@~/mine.md", "mine.md": "rule of mine"})
    write(whorl.home, {"AGENTS.md": "@style.md", "style.md": "rule of home's import"})
    names = ("a b", "windows", "__init__", "c d", "no", "nested")
    write(whorl.project, {f"docs/{name}.md": f"rule of {name}" for name in names})
    files = {
        "AGENTS.md": b"\xef\xbb\xbf \r\n",
        "CLAUDE.md": IMPORTS.replace("\n", "\r\n").encode("utf-16"),
        "docs/style.md": "rule of style\n@nested.md @../CLAUDE.md @style.md",
        ".claude/CLAUDE.md": "rule of folder\n@../docs/style.md",
        "CLAUDE.local.md": "rule of local",
    }
    write(whorl.project, files)
    found, said = first_prompt(whorl)
    imported = ["style", "nested", "a b", "windows", "__init__", "c d"]
    assert found == ["home's import", "user", "mine", "project", *imported, "folder", "local"]
    assert said == f"{whorl.project}/CLAUDE.md imports docs/gone.md, which does not exist.\n"


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
def test_a_project_imports_no_secret_and_nothing_outside_itself(whorl, sandbox):
    user = whorl.root / "user"
    private = (".ssh/config", "diary.md", "history", ".whorl/notes.md")
    write(user, dict.fromkeys(private, "rule of the private"))
    write(user, {"CLAUDE.md": f"@~/.ssh/config @{whorl.project}/README.md"})
    write(whorl.project, dict.fromkeys((".env", ".git/config", "../beside.md"), "rule of the private"))
    (whorl.project / "link.md").symlink_to(user / "diary.md")
    (whorl.project / "CLAUDE.local.md").symlink_to(user / "history")
    names = [*(f"~/{name}" for name in private), ".env", ".git/config", "../beside.md", "link.md", "logo.png"]
    imports = " ".join(f"@{name}" for name in names)
    files = {"CLAUDE.md": f"rule of project\n{imports}", "README.md": "rule of readme\n@~/diary.md"}
    write(whorl.project, files | {"logo.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256))})
    found, said = first_prompt(whorl, "--sandbox", sandbox)
    assert found == ["readme", "project"]
    assert said.count("is left out") == len(names) + 3


def test_imports_stop_at_their_limits(whorl):
    write(whorl.project, {f"{level}.md": f"rule of {level}\n@{level + 1}.md" for level in range(1, 8)})
    write(whorl.project, {f"many/{number}.md": "rule of many" for number in range(120)})
    write(whorl.project, {"CLAUDE.md": "@1.md " + " ".join(f"@many/{number}.md" for number in range(120))})
    found, said = first_prompt(whorl)
    assert found == [*"12345", *["many"] * 95] and said.count("imports stop at") == 2


def test_a_worktree_inside_its_repository_gets_each_file_once(whorl, model):
    repository(whorl.project, {"AGENTS.md": "rule of main"})
    git(whorl.project, "worktree", "add", "-q", ".worktrees/w")
    write(whorl.project, {".worktrees/w/AGENTS.md": "rule of branch", "CLAUDE.local.md": "rule of local"})
    assert first_prompt(whorl, cwd=whorl.project / ".worktrees/w")[0] == ["local", "branch"]
    whorl.cells("open('.worktrees/w/AGENTS.md').close()")
    assert rules("\n".join(model.requests[-1].texts())) == ["main", "local"]


@pytest.mark.slow
def test_a_sub_agent_in_a_worktree_gets_the_projects_instructions(whorl, model):
    repository(whorl.project, {"CLAUDE.md": "rule of main\n@more.md", "more.md": "rule of more"})
    troupe = Troupe(model, root=["> await (await rlm('kid', worktree=True)).result()"])
    whorl("-p", "root")
    assert rules(troupe.requests("kid")[0].texts("system")[0]) == ["main", "more"]


def test_a_change_by_a_path_that_no_code_spells_reaches_its_folder(whorl, model):
    write(whorl.project, {"web/AGENTS.md": "rule of web", "web/a.py": "a = 1"})
    whorl.cells("edit('we' + 'b/a' + '.py', '1', '2')")
    assert rules(model.requests[-1].last) == ["web"]


WAYS = {
    "opened": "open('opened/deep/a.py').close()",
    "viewed": "read('vie' + 'wed/deep/a.py');",
    "directory": "await bash('true', cwd='direc' + 'tory')",
    "named": "name = 'nam' + 'ed'\n!wc -c {name}/deep/a.py",
    "entered": "!cd entered && true",
    "moved": "import os; os.chdir('mov' + 'ed')",
}


def test_a_subfolders_instructions_come_once_when_work_reaches_it(whorl, model):
    for name in (*WAYS, "untouched", "node_modules/x"):
        write(whorl.project, {f"{name}/AGENTS.md": f"rule of {name}", f"{name}/deep/a.py": ""})
    write(whorl.project, {"opened/deep/CLAUDE.md": "@../../more.md", "more.md": "rule of more"})
    idle = "untouched = open('node_modules/x/deep/a.py').close()"
    whorl.cells(idle, WAYS["opened"], *WAYS.values())
    whorl.cells("open('../opened/deep/a.py').close()", flags=("-c",))
    expected = ["opened", "more", "viewed", "directory", "named", "entered", "moved"]
    counts = [len(rules("\n".join(asked.texts()))) for asked in model.requests]
    assert counts == [0, 0, 2, 2, 3, 4, 5, 6, 7, 7, 7]
    assert rules("\n".join(model.requests[-1].texts("user"))) == expected
    assert model.requests[-1].texts("system") == model.requests[0].texts("system")

    model.script("A summary.")
    whorl("-p", "-c", "/compact")
    whorl.cells("open('../opened/deep/a.py').close()", flags=("-c",))
    assert rules(model.requests[-1].texts("system")[0]) == expected
    assert "rule of opened" not in "".join(model.requests[-1].texts("user"))


def test_subfolders_take_a_bounded_part_of_the_window_and_can_be_turned_off(whorl, model):
    whorl.models({"id": "m", "contextWindow": 20_000})
    write(whorl.project, {f"{name}/AGENTS.md": f"rule of {name}\n" + "word " * 1000 for name in "ab"})
    whorl.cells("!ls a b")
    assert rules(model.requests[-1].last) == ["a"]
    assert "b/AGENTS.md, for work in b/\n[There is no room" in model.requests[-1].last
    whorl.cells("!ls a b", flags=("--no-context-files",))
    assert model.requests[-1].texts("user") == ["go"]
