"""Each change to a file is shown to the user as a diff, and to the model as a line after the cell."""

import shutil

import pytest

from testbed.checkouts import git, repository, write
from testbed.scratch import eventually, written
from testbed.scripted import run
from whorl.core.secrets.marker import MARKER

pytestmark = [pytest.mark.warm, pytest.mark.usefixtures("watched")]

LINES = "".join(f"line {number}\n" for number in range(20))


def diffs(whorl):
    rows = whorl.entries("file_edited")
    return [(row["path"].removeprefix(f"{whorl.project}/"), row.get("note", ""), row["diff"]) for row in rows]


def test_every_kind_of_change_is_named_once_however_it_was_made(whorl, model):
    files = {"a.txt": LINES, "old/b.txt": "b\n", "c.sh": "c\n", ".gitignore": "out/\n*.log\n"}
    repository(whorl.project, files)
    expected = {
        "!sed -i 's/line 9/nine/' a.txt": "a.txt (+1 -1)",
        "edit('a.txt', 'nine', 'neun')": "a.txt (+1 -1)",
        "open('new\\n.txt', 'w').write('x\\ny\\n'); open('e', 'w')": "e (new), new\\n.txt (new, +2)",
        "!mv old moved; chmod +x c.sh": "c.sh (mode 644 to 755), moved/b.txt (renamed from old/b.txt)",
        "!rm c.sh; printf '\\0\\1\\2' > pic; seq 300000 > big": (
            "big (new, too large to compare), c.sh (deleted, -1), pic (new, binary)"
        ),
        "!sed -i 's/$/\\r/' a.txt": "a.txt (only its line ends, its encoding or a secret)",
        "!mkdir out __pycache__; touch out/x y.log __pycache__/z.pyc; git add -A": "",
        "!echo x > gone; rm gone; cp a.txt same; mv same a.txt": "",
        "1": "",
    }
    whorl.cells(*expected)
    assert model.requests[-1].changes == [line and f"[Changed files: {line}]" for line in expected.values()]
    hunk = "@@ -7,7 +7,7 @@\n line 6\n line 7\n line 8\n-line 9\n+nine\n line 10\n line 11\n line 12"
    assert diffs(whorl)[0] == ("a.txt", "", hunk) and len(diffs(whorl)) == 10
    moved = [str(whorl.project / name) for name in ("c.sh", "moved/b.txt", "old/b.txt")]
    assert whorl.entries("change_set")[3]["paths"] == moved


def test_a_change_is_shown_before_the_project_has_been_walked(whorl, model):
    repository(whorl.project, {"a.txt": "a\n", "sub/.gitignore": "*.log\n"})
    whorl.settings(checkpointTimeout=600)
    held, released = whorl.root / "tmp/held", whorl.root / "tmp/released"
    wait = f"[ -e {held} ] && until [ -e {released} ]; do sleep 0.01; done"
    git = f'#!/bin/sh\ncase "$*" in *ls-files*) {wait};; esac\nexec {shutil.which("git")} "$@"\n'
    write(whorl.root, {"bin/git": git})
    (whorl.root / "bin/git").chmod(0o755)
    whorl.env["PATH"] = f"{whorl.root}/bin:{whorl.env['PATH']}"

    def release(_):
        released.touch()
        return run("!echo c >> a.txt")

    whorl.cells(
        f"!touch {held} sub/x.log; echo x >> .git/info/exclude; echo b | tee -a a.txt sub/new", release
    )
    assert model.requests[-1].changes == [
        "[Changed files: a.txt (+1), sub/new (new, +1)]",
        "[Changed files: a.txt (+1)]",
    ]
    whorl("-p", "-c", "/undo")
    assert (whorl.project / "a.txt").read_text() == "a\n" and not (whorl.project / "sub/new").exists()


def test_a_build_is_counted_and_does_not_hide_an_edit(whorl, model):
    write(whorl.project, {"src/app.py": "x = 1\n"})
    whorl.cells("!mkdir lib; seq -f lib/%04g 1100 | xargs touch; seq 9000 > src/app.py")
    (line,) = model.requests[-1].changes
    assert line.startswith("[Changed files: src/app.py (+9000 -1), lib/0001 (new), ")
    assert line.endswith("lib/0009 (new) and 1,091 more (1,091 in lib/)]")
    (change_set,) = whorl.entries("change_set")
    assert (len(change_set["paths"]), change_set["omitted"]) == (1000, 101)
    assert change_set["summary"] == "1,091 more files changed (1,091 in lib/). See /diff."
    (_, note, diff), *others = diffs(whorl)
    assert note == "cut from +9000 -1" and len(diff) <= 20_000 and len(others) == 9


@pytest.mark.slow  # it starts the scanner
def test_a_diff_holds_no_part_of_a_secret(whorl):
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = rsa.generate_private_key(65537, 2048).private_bytes(*pem).decode()
    write(whorl.project, {"deploy.txt": f"{key}port = 1\n", ".env": "DB_PASSWORD=madeUpPg9Wd4Ny6Ck1\n"})
    whorl.cells("!sed -i 's/port = 1/port = 2/' *.txt; echo DEBUG=1 >> .e*")
    (*_, settings), (*_, deploy) = diffs(whorl)
    assert f" DB_PASSWORD={MARKER}\n+DEBUG=1" in settings and "+port = 2" in deploy
    assert not [line for line in key.splitlines()[1:-1] if line in deploy]


def test_the_users_own_edits_are_not_shown_as_the_agents(whorl, model):
    write(whorl.project, {"shared.txt": LINES})
    wait = "echo $$ > $TMPDIR/waiting; until [ -e $TMPDIR/go ]; do sleep 0.01; done"
    model.script(run(f"!{wait}; echo agent >> shared.txt"), "done")
    client = whorl.start("-p", "go")
    written(whorl.root / "tmp/waiting")
    write(whorl.project, {"mine.txt": "mine\n", "shared.txt": f"mine\n{LINES}"})
    write(whorl.root, {"tmp/go": ""})
    client.communicate()
    assert model.requests[-1].changes == ["[Changed files: shared.txt (+1)]"]
    assert "mine" not in str(diffs(whorl))


def test_changes_by_a_job_and_a_sub_agent_reach_the_user_and_the_model(whorl, model):
    def once_the_job_has_written(_):
        write(whorl.root, {"tmp/go": ""})
        eventually(lambda: whorl.entries("change_set"))
        return run("job.kill()\nchild = await rlm('Write', name='writer')\nawait child.result()")

    job = "until [ -e $TMPDIR/go ]; do sleep 0.01; done; echo 1 > job.txt; sleep 600"
    model.script(run(f"job = bash({job!r})"), once_the_job_has_written, run("!echo 2 > child.txt"), "written")
    model.otherwise = "done"
    assert whorl("-p", "go").returncode == 0
    assert model.requests[3].changes == ["[Changed files: child.txt (new, +1)]"]
    assert model.requests[4].changes == [
        "",
        "[Changed by sub-agents or in the background: child.txt, job.txt]",
    ]
    assert [row[:2] for row in diffs(whorl)] == [("job.txt", "new"), ("child.txt", "new, by writer")]


def test_a_sub_agents_changes_in_its_worktree_are_shown(whorl, model):
    repository(whorl.project, {"a.txt": LINES, "kept.log": "a\n"})
    write(whorl.project, {".git/info/exclude": "*.log\n"})
    stores = whorl.home / "checkpoints"
    saved = []

    def once_the_stores_are_read(cell):
        def reply(_):
            others = [store for store in stores.iterdir() if not list(store.glob("refs/kept/*"))]
            listing = ("ls-tree", "-r", "--name-only", "refs/latest/any")
            saved.append([git(store, "--git-dir=.", *listing).split() for store in others])
            return run(cell)

        return reply

    expected = {
        "!cat a.txt": "",
        "!sed -i 's/line 9/nine/' a.txt": "a.txt (+1 -1)",
        "edit('a.txt', 'nine', 'neun')": "a.txt (+1 -1)",
        "!echo b | tee -a kept.log ignored.log": "kept.log (+1)",
        "file = open('b.txt', 'w')": "b.txt (new)",
        "file.write('b'); file.close()": "b.txt (+1)",
        "!git add -A": "",
    }
    cells = map(once_the_stores_are_read, expected)
    model.script(run("await (await rlm('Write', name='writer', worktree=True)).result()"), *cells, "written")
    model.otherwise = "done"
    assert whorl("-p", "go").returncode == 0
    assert model.requests[-2].changes == [line and f"[Changed files: {line}]" for line in expected.values()]
    assert model.requests[-1].changes == [""]
    (_, note, diff), *others = diffs(whorl)
    assert note == "by writer" and "-line 9\n+nine" in diff and len(others) == 4
    assert not any(row.get("paths") for row in whorl.entries("change_set"))
    assert saved[1] == [] and saved[4] == [["files/a.txt", "files/kept.log", "notes"]]
    assert eventually(lambda: len(list(stores.iterdir())) == 1)


@pytest.mark.slow
def test_agents_that_share_a_worktree_are_each_told_of_their_own_changes(whorl, model):
    repository(whorl.project, {"a.txt": "a\n"})
    outer = run("await (await rlm('Write', name='outer', worktree=True)).result()")
    inner = run("open('first', 'w').close(); await (await rlm('Write', name='inner')).result()")
    model.script(outer, inner, run("!echo b >> a.txt"), "written", "written", "done")
    assert whorl("-p", "go").returncode == 0
    assert [request.changes for request in model.requests[-3:]] == [
        ["[Changed files: a.txt (+1)]"],
        ["[Changed files: first (new)]\n[Changed by sub-agents or in the background: a.txt]"],
        [""],
    ]


def test_without_the_sandbox_the_model_is_told_that_the_writer_is_unknown(whorl, model):
    repository(whorl.project, {"b.txt": "b\n"})
    spawn = "await (await rlm('Write', worktree=True)).result()"
    model.script(run("!echo 1 > a.txt"), run(spawn), run("!sed -i s/b/c/ b.txt"), "written", "done")
    assert whorl("-p", "--sandbox", "off", "go").returncode == 0
    heading = "Changed during the cell, by it or by someone else"
    assert model.requests[-2].changes == [f"[{heading}: b.txt (+1 -1)]"]
    assert model.requests[-1].changes == [f"[{heading}: a.txt (new, +1)]", ""]


def test_an_edit_of_an_ignored_file_still_shows_its_diff(whorl):
    repository(whorl.project, {".gitignore": "local.ini\n"})
    write(whorl.project, {"local.ini": "a = 1\n"})
    whorl.cells("edit('local.ini', '1', '2')")
    ((path, _, diff),) = diffs(whorl)
    assert path == "local.ini" and "-a = 1\n+a = 2" in diff
