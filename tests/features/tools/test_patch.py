import subprocess

import pytest

pytestmark = pytest.mark.warm

TWINS = "def a():\n    return 1\n\ndef b():\n    return 1\n"
SECOND_CHANGED = "def a():\n    return 1\n\ndef b():\n    return 2\n"
HUNKS = [
    (TWINS, "@@ -40,9 +40,2 @@\n def b():\n-    return 1\n+    return 2", SECOND_CHANGED),
    (TWINS, "@@ -5 +5 @@\n-    return 1\n+    return 2", SECOND_CHANGED),
    (TWINS, "@@ def b():\n-    return 1\n+    return 2", SECOND_CHANGED),
    (TWINS, "@@ ... @@\n\ndef b():\n-    return 1\n+    return 2\n\n", SECOND_CHANGED),
    (TWINS, "@@\n-    return 1\n+    return 2\n*** End of File", SECOND_CHANGED),
    ("\ufeffa \r\nb\r\n", "@@\n a\n-b\n+c\n+\\d", "\ufeffa \r\nc\r\n\\d\r\n"),
    ("a\nb", "@@\n-b\n+c", "a\nc"),
    ("a\nb", "@@\n-b\n\\ No newline at end of file\n+b", "a\nb\n"),
    ("a\nb\nc\n", "@@ -1,0 +2 @@\n+x\n@@ -2,0 +4 @@\n+y", "a\nx\nb\ny\nc\n"),
    ("a\nb\nc\n", "@@\n-c\n+3\n\n@@\n-a\n+1", "1\nb\n3\n"),
    ("-- a\nb\n", "@@\n--- a\n+++ a\n b", "++ a\nb\n"),
]


def files_of(folder):
    paths = (path for path in folder.rglob("*") if ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes().decode() for path in paths}


def test_hunks_apply_as_models_write_them_in_both_formats(whorl):
    cells, expected = [], {}
    for number, (before, hunks, after) in enumerate(HUNKS):
        for name in (f"u{number}", f"e{number}"):
            (whorl.project / name).write_bytes(before.encode())
            expected[name] = after
        envelope = f"*** Begin Patch\n*** Update File: e{number}\n{hunks}\n*** End Patch"
        cells += [f"%%patch\n--- a/u{number}\n+++ b/u{number}\n{hunks}", f"apply_patch({envelope!r})"]
    results = whorl.cells(*cells)
    assert files_of(whorl.project) == expected, results


def test_a_patch_changes_all_its_files_or_none(whorl):
    for name in ("old", "gone", "twins"):
        (whorl.project / name).write_text(TWINS)
    (whorl.project / "old").chmod(0o750)
    before = files_of(whorl.project)
    good = (
        "%%patch\n*** Begin Patch\n*** Add File: new/file\n+hello\n*** Delete File: gone\n"
        "*** Update File: old\n*** Move to: moved/here\n@@ def b():\n-    return 1\n+    return 2\n"
    )
    bare, above, missed, ambiguous, existing, unwritable = whorl.cells(
        f"{good}*** Add File: notes.md\n+# Notes\n- would be dropped",
        f"{good}*** Update File: twins\n@@ def b():\n-def a():\n+def c():",
        f"{good}*** Update File: twins\n def b():\n-    return 11",
        f"{good}*** Update File: twins\n-    return 1",
        f"{good}*** Add File: twins\n+x",
        f"{good}*** Add File: new/file/inner\n+x",
    )
    assert "must start with +" in bare and "fits only above 'def b():'" in above
    assert "hunk 1 of twins does not match" in missed and "4\tdef b():" in missed
    assert "lines 2, 5" in ambiguous and "exists already" in existing and "FileExistsError" in unwritable
    assert files_of(whorl.project) == before
    (done,) = whorl.cells(good)
    assert "Deleted gone." in done and "Moved old to moved/here" in done
    after = {
        "new": False,
        "new/file": "hello\n",
        "moved": False,
        "moved/here": SECOND_CHANGED,
        "twins": TWINS,
    }
    assert files_of(whorl.project) == after
    assert (whorl.project / "moved/here").stat().st_mode & 0o777 == 0o750


def test_what_git_diff_prints_applies_and_can_be_undone(whorl):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words]
        return subprocess.run(command, cwd=whorl.project, check=True, capture_output=True, text=True).stdout

    git("init")
    for name in ("é b", "gone", "renamed"):
        (whorl.project / name).write_text(f"{name}\n" * 3)
    git("add", "-A"), git("commit", "-m", "first")
    before = files_of(whorl.project)
    git("rm", "gone"), git("mv", "renamed", "other")
    for name, text in {"é b": "é b\nno end", "empty": "", "run": "true\n"}.items():
        (whorl.project / name).write_text(text)
    (whorl.project / "run").chmod(0o755)
    git("add", "-A")
    after, diff = files_of(whorl.project), git("diff", "--cached")
    git("reset", "--hard")
    results = whorl.cells(f"%%patch\n{diff}")
    assert files_of(whorl.project) == after, results
    assert (whorl.project / "run").stat().st_mode & 0o100
    whorl("-p", "-c", "/undo")
    assert files_of(whorl.project) == before
