"""The winner's changes reach the project, and the user's own stay."""

import os
import shutil
import subprocess
import threading

import pytest

from testbed.checkouts import git, repository, state, write
from testbed.rivals import Rivals, held, once

pytestmark = pytest.mark.slow

LINES = "".join(f"{number}\n" for number in range(1, 10))
COMMIT = "git -c user.name=A -c user.email=a@example.invalid commit -q"


def meanwhile(change):
    def answer(_):
        change()
        return "Done."

    return answer


def test_every_kind_of_change_is_taken_as_the_attempt_made_it(whorl, model, system):
    names = (
        "text",
        "script",
        "gone",
        "to_folder",
        "to_link",
        "to_file/a",
        "anew/a",
        "moved/in/a",
        "tree/in/a",
    )
    write(whorl.project, dict.fromkeys(names, "old\n"))
    script = r"""
        echo new > text; chmod +x script; rm -r gone tree to_folder to_file to_link anew
        mkdir to_folder anew empty; echo new | tee to_folder/a to_file anew/b; ln -s text to_link
        mv moved elsewhere; printf '\0\377' > "$(printf 'odd \377\nname')"
        """
    expected = shutil.copytree(whorl.project, whorl.root / "expected")
    subprocess.run(script, shell=True, cwd=expected, check=True)
    before = state(whorl.project)
    Rivals(model, [f"> os.system({script!r})", "Done."])
    finished = whorl("-p", "--attempts", "1", "go")
    assert finished.returncode == 0 and state(whorl.project) == state(expected), finished.stderr
    assert whorl("-p", "-c", "/undo").returncode == 0
    after = state(whorl.project)
    assert {name: after.get(name) for name in before} == before


def test_what_the_user_does_meanwhile_is_never_overwritten_nor_seen(whorl, model, system):
    project = whorl.project
    names = ("merged", "clash", "removed_by_user", "removed_by_attempt", "only_users", "folder/a", "link")
    write(project, dict.fromkeys(names, LINES))
    outside = whorl.root / "outside"
    outside.write_text(LINES)

    def edit(_):
        for name in ("merged", "clash", "removed_by_attempt", "only_users"):
            (project / name).write_text(LINES.replace("9", "user"))
        write(project, {"added_by_both": "user\n", "folder/users": "user\n"})
        (project / "removed_by_user").unlink()
        (project / "link").unlink()
        (project / "link").symlink_to(outside)
        return """> !sed -i s/1/attempt/ merged removed_by_user link; sed -i s/9/attempt/ clash
!rm -r removed_by_attempt folder; echo attempt > added_by_both; tail -n 1 only_users"""

    rivals = Rivals(model, [edit, "Done."])
    finished = whorl("-p", "--attempts", "1", "go")
    assert rivals.requests(1)[-1].results == ["9"]
    users = LINES.replace("9", "user")
    assert {name: content.decode() for name, (_, content) in state(project).items()} == {
        "merged": users.replace("1", "attempt"),
        **dict.fromkeys(("clash", "removed_by_attempt", "only_users"), users),
        **dict.fromkeys(("added_by_both", "folder/users"), "user\n"),
        "folder": "",
        "link": str(outside),
    }
    assert outside.read_text() == LINES
    left = finished.stderr.partition("since they were edited meanwhile: ")[2]
    for name in ("clash", "removed_by_user", "removed_by_attempt", "added_by_both", "link"):
        assert name in left, finished.stderr


def test_the_winners_commits_move_the_branch_and_another_choice_moves_it_back(whorl, model, system):
    project = repository(whorl.project, {"a": "old\n", "b": "old\n"})
    write(project, {"b": "staged\n"})
    git(project, "add", "b")
    write(project, {"score.sh": "grep -c new a; true\n"})
    Rivals(model, [f"> !echo new > a; {COMMIT} -m Mine a", "Done."], ["> !touch c", "Done."])
    finished = whorl("-p", "--attempts", "2", "--attempts-score", "sh score.sh", "go")
    assert git(project, "log", "--format=%s").split() == ["Mine", "Start"], finished.stderr
    assert git(project, "status", "-s") == "M  b\n?? score.sh\n"
    assert whorl("-p", "-c", "/attempts take 2").returncode == 0
    assert git(project, "log", "--format=%s").split() == ["Start"]
    assert git(project, "status", "-s") == "M  b\n?? c\n?? score.sh\n"
    git(project, "fsck", "--no-dangling")


def test_if_the_user_has_committed_meanwhile_the_winners_commits_get_a_branch(whorl, model, system):
    project = repository(whorl.project, {"a": "old\n"})
    commit = meanwhile(lambda: git(project, "commit", "-q", "--allow-empty", "-m", "Users"))
    Rivals(model, [f"> !echo new > a; {COMMIT} -am Mine", commit])
    finished = whorl("-p", "--attempts", "1", "go")
    assert git(project, "log", "--format=%s").split() == ["Users", "Start"]
    branch = git(project, "branch", "--list", "whorl/*").strip()
    assert branch and branch in finished.stderr and git(project, "show", f"{branch}:a") == "new\n"
    assert (project / "a").read_text() == "new\n"


def test_taking_again_leaves_a_branch_that_the_user_has_reworked(whorl, model):
    project = repository(whorl.project, {"a": "old\n"})
    write(project, {"score.sh": "grep -c new a; true\n"})
    Rivals(model, [f"> !git switch -qc fix; echo new > a; {COMMIT} -am Mine"], [])
    whorl("-p", "--attempts", "2", "--attempts-score", "sh score.sh", "go")
    branch = git(project, "branch", "--list", "whorl/*").strip()
    reworked = git(project, "commit-tree", "-p", "HEAD", "-m", "Reworked", f"{branch}^{{tree}}").strip()
    git(project, "branch", "--force", branch, reworked)
    assert whorl("-p", "-c", "/attempts take 2").returncode == 0
    assert git(project, "rev-parse", branch).strip() == reworked


def test_a_large_diff_is_counted_in_full_and_kept_short(whorl, model):
    write(whorl.project, {"a_table": "".join(f"{number}\n" for number in range(100_000))})
    Rivals(model, ["> !sed -i '1~2s/^/x/' a_table; for n in 1 2 3 4; do cp a_table b$n; done"])
    finished = whorl("-p", "--attempts", "1", "go")
    assert "5 files, +450000 -50000" in finished.stderr, finished.stderr
    shown = whorl("-p", "-c", "/attempts show 1").stdout
    assert "+++ b/a_table\n@@ -1," in shown and "\n-0\n+x0\n 1\n" in shown
    assert "b4: added, with no room to show it" in shown


def test_a_loser_whose_files_cannot_be_read_does_not_stop_the_winner(whorl, model):
    too_deep = "> for _ in range(20): os.mkdir('d' * 250); os.chdir('d' * 250)\nos.chdir('/')"
    ended = threading.Event()
    win = once(lambda: rivals.requests(2)[1:], "> !touch made")
    rivals = Rivals(model, [win, "Made."], [too_deep, held(ended, "Late.")])
    try:
        finished = whorl("-p", "--attempts", "2", "--autonomous-gate", "test -f made", "go")
    finally:
        ended.set()
    assert (finished.returncode, finished.stdout) == (0, "Made.\n"), finished.stderr
    assert "Its files could not be read" in finished.stderr


def test_the_directory_and_import_path_follow_into_the_copy_and_back(whorl, model, system):
    write(whorl.project, {"lib/tool.py": "def name(): return 'old'\n", "sub/keep": ""})
    prepare = "> import sys; sys.path.insert(0, os.path.abspath('lib')); import tool; os.chdir('sub')"
    work = [
        "> edit('../lib/tool.py', 'old', 'newer')",
        "> import tool; print('seen', tool.name(), os.getcwd())",
        "Done.",
    ]
    show = "> print(tool.name(), tool.__file__, os.getcwd())"
    rivals = Rivals(model, work, root=[prepare, "Ready.", show])
    finished = whorl("-p", "prepare", "/attempts 1 go", "/attempts 1 again", "show")
    assert finished.returncode == 0, finished.stderr
    asked = rivals.requests(1)[2]
    name, directory = asked.results[-1].partition("seen ")[2].split()[:2]
    assert name == "newer" and os.path.dirname(directory) in "\n".join(asked.texts("system", "user"))
    shown = rivals.requests()[-1].results[-1]
    assert shown.endswith(f"newer {whorl.project}/lib/tool.py {whorl.project}/sub"), shown


def test_a_folder_can_be_renamed_or_the_model_is_told_how(whorl, model, system):
    repository(whorl.project, {"old/a": "a\n"})
    rivals = Rivals(model, ["> os.rename('old', 'new')", "> !test -d new || mv old new", "Done."])
    whorl("-p", "--attempts", "1", "go")
    assert ("shutil.move" in rivals.requests(1)[-1].results[0]) == (system == "overlay")
    assert set(state(whorl.project)) == {"new", "new/a"}
