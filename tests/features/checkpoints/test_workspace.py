"""The store: what a snapshot covers, and that it comes back exactly."""

import asyncio
import os
import random
import shutil
import time

import pytest

from testbed.checkouts import git, repository, state, write
from whorl.core.home import Home
from whorl.core.settings import Settings
from whorl.features.checkpoints.workspace.errors import Pruned, StoreError, TooSlow
from whorl.features.checkpoints.workspace.store import Store


@pytest.fixture
def root(tmp_path):
    (path := tmp_path / "project").mkdir()
    return path


@pytest.fixture
def store(tmp_path, root):
    def store(cwd=root, env=None, **settings):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "user"), **(env or {})}
        return Store.around(cwd, Home(tmp_path / "home"), env, Settings(**settings), ())

    return store


async def go_back(store, snapshot):
    """Returns what was left alone."""
    wanted = await store.load(snapshot.id)
    difference = await store.compare(await store.save(also=wanted), wanted)
    return difference.unknown | await store.restore(difference.changes)


def covered(snapshot):
    return {os.fsdecode(path) for path, item in snapshot.items.items() if item.blob}


NAMES = ["a", "b", "a b", 'q"\\', "new\nline", ":(top)", "*", "-rf", "é", "\udcff", "git~1", "tab\t"]


def scramble(root, chance):
    for _ in range(12):
        path = root
        for _ in range(chance.randint(0, 2)):
            path /= chance.choice(NAMES[:4])
            if path.is_symlink() or path.is_file():
                path.unlink()
            path.mkdir(exist_ok=True)
        path /= chance.choice(NAMES)
        action = chance.choice(["file", "file", "link", "folder", "delete", "mode"])
        if action == "mode" and path.exists() and not path.is_symlink():
            path.chmod(chance.choice([0o700, 0o750, 0o775]))
            continue
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        if action == "file":
            path.write_bytes(chance.choice([b"", b"one\r\ntwo\n", chance.randbytes(50)]))
            path.chmod(chance.choice([0o644, 0o600, 0o755, 0o444, 0o664]))
        elif action == "link":
            path.symlink_to(chance.choice(["a", "..", "nowhere"]))
        elif action == "folder":
            path.mkdir()


@pytest.mark.parametrize("seed", range(4))
async def test_any_state_comes_back_exactly_from_any_other(store, root, seed):
    chance, store, saved = random.Random(seed), await store(), []
    for _ in range(6):
        saved.append((await store.save(), state(root)))
        scramble(root, chance)
    for snapshot, expected in chance.sample(saved, len(saved)):
        assert await go_back(store, snapshot) == {}
        assert state(root) == expected
        assert (await store.save()).id == snapshot.id
    git(store.path, "fsck", "--connectivity-only", "--no-dangling")


async def test_a_rewrite_that_keeps_size_and_time_is_seen(store, root):
    write(root, {"a": "one"})
    store, was = await store(), (root / "a").stat()
    first = await store.save()
    write(root, {"a": "two"})
    os.utime(root / "a", ns=(was.st_atime_ns, was.st_mtime_ns))
    assert [c.path for c in (await store.compare(first, await store.save())).files] == [b"a"]


async def test_ignore_rules_hold_except_for_tracked_files(store, root):
    repository(root, {".gitignore": "*.log\n!keep.log\nbuild/\n", "old.log": "", "build/deep/tracked": ""})
    write(root, {"new.log": "", "keep.log": "", "build/deep/out": "", "mine": "", "src/a": "", "src/b": ""})
    write(root, {".git/info/exclude": "/mine\n", "src/.gitignore": "b\n"})
    os.mkfifo(root / "pipe")
    whole = await store(root / "src")
    tracked = {".gitignore", "old.log", "build/deep/tracked"}
    assert covered(await whole.save()) == {*tracked, "keep.log", "src/a", "src/.gitignore"}
    assert covered(await (await store(root / "build" / "deep")).save()) == {"tracked", "out"}


async def test_a_linked_worktree_uses_its_own_index_and_the_shared_excludes(store, root, tmp_path):
    repository(root, {"a": ""})
    write(root, {".git/info/exclude": "*.tmp\n"})
    git(root, "worktree", "add", "-q", str(linked := tmp_path / "linked"))
    write(linked, {"x.tmp": "", "added.tmp": ""})
    git(linked, "add", "-f", "added.tmp")
    assert covered(await (await store(linked)).save()) == {"a", "added.tmp"}


async def test_nested_repositories_and_submodules_follow_their_own_rules(store, root, tmp_path):
    library = repository(tmp_path / "library", {".gitignore": "*.o\n", "lib.c": "1", "blob.o": "1"})
    repository(root, {".gitignore": "*.c\n"})
    git(root, "submodule", "-q", "add", str(library), "sub")
    repository(root / "nested", {"n.c": "1"})
    write(
        root, {"nested/.git/info/exclude": "secret\n", "nested/secret": "", "sub/x.o": "", "odd/.git": "junk"}
    )
    store, before = await store(), state(root)
    first = await store.save()
    assert covered(first) - {".gitignore", ".gitmodules", "sub/.gitignore"} == {
        "sub/lib.c",
        "sub/blob.o",
        "nested/n.c",
    }
    write(root, {"sub/lib.c": "2", "sub/blob.o": "2", "nested/n.c": "2"})
    repository(root / "made" / "since", {"m": ""})
    assert await go_back(store, first) == {b"made/since": "it holds other files"}
    assert git(root / "made" / "since", "log", "--format=%s") == "Start\n"
    shutil.rmtree(root / "made")
    assert state(root) == before


async def test_the_users_git_setup_has_no_effect_and_is_not_touched(store, root, tmp_path):
    repository(
        root, {".gitattributes": "* text eol=crlf ident filter=f diff=f\n", "a": "$Id$\n", "b": "x\r\n"}
    )
    hook, ran = tmp_path / "hooks" / "reference-transaction", tmp_path / "ran"
    write(tmp_path, {"hooks/reference-transaction": f"#!/bin/sh\ntouch {ran}\n", "everything": "*\n"})
    hook.chmod(0o755)
    config = (
        f"[core]\nautocrlf=true\nfsmonitor={hook}\nhooksPath={hook.parent}\nexcludesFile={tmp_path}/everything\n"
        f'[filter "f"]\nclean={hook}\nsmudge={hook}\n[diff "f"]\ntextconv={hook}\n[diff]\nexternal={hook}\n'
    )
    write(tmp_path, {"user/.gitconfig": config, "project/.git/config": config, "project/new": "1\n"})
    env = {
        "GIT_DIR": "/nowhere",
        "GIT_OBJECT_DIRECTORY": f"{root}/.git/objects",
        "GIT_EXTERNAL_DIFF": str(hook),
    }
    store, before = await store(env=env), state(root, skip="")
    first = await store.save()
    write(root, {"a": "other\n", "b": "y\n", "new": "2\n"})
    assert "-$Id$\n+other" in (await store.patch(first, await store.save(), [b"a"]))[0]
    assert await go_back(store, first) == {}
    assert state(root, skip="") == before and not ran.exists()


async def test_what_was_not_saved_is_neither_deleted_nor_overwritten(store, root):
    write(root, {".gitignore": ".env\ncache/\n", ".env": "key", "cache/x": "", "shrinks": "x" * 2000})
    write(root, {"grows": "small", "hidden": "one", "becomes-folder": "file"})
    store = await store(checkpoint_file_size=0.001)
    first = await store.save()
    (root / "becomes-folder").unlink()
    write(root, {".gitignore": "hidden\n*.pyc\n", "shrinks": "x", "grows": "x" * 2000, "hidden": "two"})
    write(root, {"becomes-folder/a.pyc": "unsaved"})
    left = await go_back(store, first)
    assert set(left) == {b".env", b"cache/x", b"shrinks", b"grows", b"becomes-folder"}
    assert "checkpointFileSize" in left[b"grows"] and left[b".env"] == "ignored"
    names = (".env", "cache/x", "shrinks", "grows", "hidden", "becomes-folder/a.pyc")
    assert [(root / name).read_text() for name in names] == ["key", "", "x", "x" * 2000, "one", "unsaved"]


async def test_what_changes_between_saving_and_restoring_is_left(store, root, tmp_path):
    write(root, {"a": "1", "gone": "1", "folder/f": "1"})
    store = await store()
    first = await store.save()
    (root / "gone").unlink()
    write(root, {"a": "2", "new": "2", "folder/f": "2"})
    difference = await store.compare(await store.save(), first)
    write(root, {"a": "3", "new": "3", "gone": "3"})
    (root / "folder").symlink_to((root / "folder").rename(tmp_path / "moved"))
    before = state(root)
    assert set(await store.restore(difference.changes)) == {b"a", b"new", b"gone", b"folder/f"}
    assert state(root) == before and (tmp_path / "moved" / "f").read_text() == "2"


async def test_a_file_that_a_power_cut_left_empty_is_put_back_again(store, root):
    store = await store()
    write(root, {"a": "saved"})
    before = await store.save()
    (root / "a").unlink()
    difference = await store.compare(await store.save(), before)
    write(root, {"a": ""})
    assert await store.restore(difference.changes) == {} and (root / "a").read_text() == "saved"


async def test_the_largest_files_give_way_to_the_total_limit(store, root):
    write(root, {"a": "x" * 300, "b": "x" * 600, "c": "x" * 400})
    snapshot = await (await store(checkpoint_size=0.001)).save()
    assert covered(snapshot) == {"a", "c"} and "checkpointSize" in snapshot.left_out[b"b"]


async def test_what_is_too_big_to_be_a_project_is_refused(store, root, tmp_path):
    write(root, {f"d/{number}": "" for number in range(3000)})
    with pytest.raises(StoreError, match=r"more than 2,000 files \(checkpointFiles\)"):
        await (await store(checkpoint_files=2000)).save()
    with pytest.raises(TooSlow, match="checkpointTimeout"):
        await (await store(checkpoint_timeout=1e-9)).save()
    for cwd in (root, tmp_path):
        with pytest.raises(StoreError, match="your home directory"):
            await (await store(cwd, env={"HOME": str(root)})).save()
    git(root, "init", "-q", "-b", "main")
    assert (await store(root / "d", env={"HOME": str(root)})).root == root / "d"
    assert len(covered(await (await store()).save())) == 3000


async def test_many_users_of_one_store_take_turns(store, root):
    async def session(number):
        mine = await store(checkpoints_kept=100)
        for turn in range(7):
            write(root, {f"{number}": f"{turn}"})
            saved.append((await mine.save()).id)
            await mine.prune()

    saved = []
    await asyncio.gather(*map(session, range(6)))
    store = await store()
    for name in saved:
        assert (await store.load(name)).id == name
    git(store.path, "fsck", "--no-dangling")
    assert len(list(store.path.glob("objects/pack/*.pack"))) <= 32


async def test_pruning_frees_old_snapshots_and_unused_stores(store, root, tmp_path):
    write(tmp_path, {"other/a": ""})
    unused, store, saved = await store(tmp_path / "other"), await store(checkpoints_kept=3), []
    await unused.save()
    for number in range(4):
        write(root, {"a": f"{number}", "same": "same"})
        saved.append(await store.save())
    for path in (unused.path / "expires", store.path / "refs" / "kept" / saved[1].id):
        os.utime(path, (time.time() - 31 * 86400,) * 2)
    write(root, {"a": "4"})
    await store.save()
    await store.prune()
    objects = git(store.path, "cat-file", "--batch-all-objects", "--batch-check")
    assert [each.items[b"a"].blob.decode() in objects for each in saved] == [False, False, True, True]
    with pytest.raises(Pruned):
        await store.load(saved[0].id)
    assert not unused.path.exists()
    assert await go_back(store, saved[2]) == {} and (root / "a").read_text() == "2"


async def test_the_newest_starts_of_gated_runs_outlast_their_store_without_its_secrets(store, root, tmp_path):
    write(tmp_path, {"other/a": ""})
    other, store, saved = await store(tmp_path / "other"), await store(gated_runs_kept=2), []
    repository(root, {".gitignore": "data"})
    for number in range(3):
        write(root, {"a": f"start {number}", "data": "private rows", ".env": "KEY=private"})
        saved.append((await store.save()).id)
        await store.keep_start(saved[-1])
    await store.prune()
    os.utime(store.path / "expires", (0, 0))
    await other.save()
    await other.prune()
    objects = git(store.path, "cat-file", "--batch-all-objects", "--batch-check").splitlines()
    assert sum(" blob " in line for line in objects) == 4  # two of `a`, .gitignore and the notes
    with pytest.raises(Pruned):
        await store.load_start(saved[0])
    start = await store.load_start(saved[1])
    assert covered(start) == {"a", ".gitignore"} and start.left_out == {b".env": "may hold secrets"}
    assert git(store.path, "cat-file", "blob", start.items[b"a"].blob.decode()) == "start 1"

    for path in (store.path / "expires", *store.path.glob("refs/starts/*")):
        os.utime(path, (time.time() - 366 * 86400,) * 2)
    await other.prune()
    assert not store.path.exists()


async def test_one_projects_settings_do_not_prune_anothers_store(store, tmp_path):
    write(tmp_path, {"other/a": ""})
    other = await store(tmp_path / "other", checkpoint_days=1e9)
    snapshot = await other.save()
    await (await store(checkpoint_days=1e-9)).prune()
    assert await other.load(snapshot.id) == snapshot


@pytest.mark.parametrize("lost", ["last", "objects", "refs", "."])
async def test_a_damaged_store_starts_afresh(store, root, lost):
    write(root, {"a": "1", "b": "1"})
    store = await store()
    await store.save()
    (store.path / lost).write_text("junk") if lost == "last" else shutil.rmtree(store.path / lost)
    snapshot = await store.save()
    write(root, {"a": "2", "b": "2"})
    assert await go_back(store, snapshot) == {}
    assert (root / "a").read_text() == (root / "b").read_text() == "1"
