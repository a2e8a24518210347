"""A save that looks only at what changed gives what a walk would, and upkeep holds up no save."""

import asyncio
import os
import random
import shutil
import time

import pytest

from testbed.checkouts import git, repository, state, write
from testbed.scratch import written
from testbed.scripted import run
from whorl.core.home import Home
from whorl.core.settings import Settings
from whorl.features.checkpoints.workspace import tracking, watching
from whorl.features.checkpoints.workspace.errors import Pruned
from whorl.features.checkpoints.workspace.store import Store
from whorl.features.checkpoints.workspace.tracking import Look

CHANGES = [
    "echo $RANDOM > {a}",
    "echo $RANDOM >> {a}/{b}",
    "mkdir -p {a}/{b}/{c}; echo $RANDOM > {a}/{b}/{c}/{a}",
    "rm -rf {a}",
    "rm -rf {a}/{b}",
    "mv {a} {b}",
    "mv {a}/{b} {c}",
    "mv {a} swap; mv {b} {a}; mv swap {b}",
    "chmod 700 {a}",
    "ln -s {a} {b}",
    "head -c 2000 /dev/urandom > {a}/large",
    "git add -f {a}; git commit -m More",
    "echo {a} >> .gitignore",
]
NAMES = ["one", "two", "three", "data", "x.log", "node_modules"]


@pytest.fixture
def root(tmp_path):
    return repository(tmp_path / "project", {".gitignore": "data/\n*.log\nnode_modules/\n", "one/two": "1"})


@pytest.fixture
def store(tmp_path, root, monkeypatch):
    monkeypatch.setattr(tracking, "_SMALLEST_WATCHED", 0)

    def store(home="home", env=None, **settings):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "user"), **(env or {})}
        return Store(root, Home(tmp_path / home), env, Settings(**settings), ())

    return store


@pytest.fixture
def watchable(root):
    try:
        watching.Watcher(bytes(root))
    except OSError as error:
        pytest.skip(str(error))


def contents(snapshot):
    return snapshot.items | snapshot.extra, snapshot.skipped, snapshot.left_out


@pytest.mark.usefixtures("watchable")
@pytest.mark.parametrize(
    "seed", [0, 5, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 30) if n != 5)]
)
async def test_a_save_of_the_changes_holds_what_a_walk_finds(store, root, seed):
    chance, walks = random.Random(seed), set()
    tracked, walked = store(checkpoint_file_size=0.001), store("other", checkpoint_file_size=0.001)
    for _ in range(12):
        commands = [
            each.format(**dict(zip("abc", chance.choices(NAMES, k=3), strict=True))) for each in CHANGES
        ]
        script = "; ".join(chance.choices(commands, [5] * 11 + [2, 1], k=4))
        shell = await asyncio.create_subprocess_exec("bash", "-c", f"exec &> /dev/null; {script}", cwd=root)
        await shell.wait()
        saved = await tracked.save_latest("session", None, True, Look.CHANGED)
        expected = contents(await walked.save())
        assert contents(saved) == contents(await tracked.load(saved.id)) == expected, script
        walks.add(saved.freshness.walk)
    assert len(walks) < 10


async def test_a_tracked_folder_that_is_ignored_is_saved_when_it_is_built_again(store, root):
    write(root, {"node_modules/patched.js": "committed"})
    git(root, "add", "-f", "node_modules")
    store = store()
    await store.save_latest("session", None, True, Look.CHANGED)
    shutil.rmtree(root / "node_modules")
    await store.save_latest("session", None, False, Look.NAMED, [b"node_modules"])
    write(root, {"node_modules/patched.js": "built again"})
    saved = await store.save_latest("session", None, False, Look.NAMED, [b"node_modules/patched.js"])
    assert b"node_modules/patched.js" in saved.items


@pytest.mark.parametrize("limit", ["watches", "events"])
async def test_nothing_is_missed_when_the_watchers_limit_is_hit(store, root, watchable, monkeypatch, limit):
    if limit == "watches":
        monkeypatch.setattr(watching, "_SHARE_OF_WATCHES", 1e-12)
    store = store()
    await store.save_latest("session", None, True, Look.CHANGED)
    if limit == "events":
        with open("/proc/sys/fs/inotify/max_queued_events") as most:
            for number in range(int(most.read()) + 1):
                os.utime(root / (".gitignore", "one")[number % 2])
    write(root, {"one/two": "changed last"})
    saved = await store.save_latest("session", None, True, Look.CHANGED)
    assert contents(saved) == contents(await store.save())


async def test_sessions_that_start_together_share_a_walk(store, monkeypatch):
    monkeypatch.setattr(watching, "_LOCAL_FILE_SYSTEMS", ())
    stores = [store() for _ in range(6)]
    saves = [each.save_latest(f"s{number}", None, True, Look.CHANGED) for number, each in enumerate(stores)]
    assert len({saved.freshness.walk for saved in await asyncio.gather(*saves)}) <= 2


@pytest.mark.warm
@pytest.mark.usefixtures("watched")
def test_the_users_edits_are_saved_before_a_write_though_no_save_has_looked_at_them(whorl, project, model):
    def edit(_):
        write(project, {"app.py": "mine\n", "other/deep/rows.csv": "mine\n", "notes.txt": "mine\n"})
        (project / "data").rename(project / "old")
        (project / "other").rename(project / "data")
        expected.update(state(project))
        return run("!touch elsewhere")

    expected = {}
    later = ["!touch data/deep/new; echo x > data/deep/rows.csv", "!echo x > app.py", "!rm -r old notes.txt"]
    whorl.cells("1", edit, *later)
    assert whorl("-p", "-c", "/undo").returncode == 0
    assert state(project) == expected


@pytest.mark.warm
@pytest.mark.usefixtures("watched")
def test_a_change_in_a_folder_that_was_moved_away_and_back_is_undone(whorl, project):
    write(project, {"data/deep/rows.csv": "mine\n"})
    expected = state(project)
    whorl.cells("os.rename('data', 'a'); open('a/deep/rows.csv', 'w').close(); os.rename('a', 'data')")
    assert whorl("-p", "-c", "/undo").returncode == 0
    assert state(project) == expected


async def test_a_save_goes_on_during_upkeep_and_may_use_what_that_was_about_to_drop(store, root, tmp_path):
    shut, reached = tmp_path / "shut", tmp_path / "reached"
    wait = f"echo 1 > {reached}; while [ -e {shut} ]; do sleep 0.01; done"
    script = f'#!/bin/sh\ncase "$*" in *pack-objects*) {wait};; esac\nexec {shutil.which("git")} "$@"\n'
    write(tmp_path, {"bin/git": script, "shut": ""})
    (tmp_path / "bin/git").chmod(0o755)
    store = store(env={"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}, checkpoints_kept=2)
    for text in ("first", "second", "third", "fourth"):
        write(root, {"a": text})
        await store.save()
    pruning = asyncio.create_task(store.prune())
    await asyncio.to_thread(written, reached)
    write(root, {"a": "first", "b": "new"})
    saved = await store.save()
    shut.unlink()
    await pruning
    assert git(store.path, "show", f"{saved.id}:files/a") == "first"
    assert git(store.path, "fsck", "--connectivity-only") == ""


async def test_one_removed_file_that_is_larger_than_the_store_costs_no_state(store, root):
    store = store(checkpoint_store_size=0.35, checkpoint_file_size=0.1)
    write(root, {"huge": bytes(400_000)})
    old = await store.save()
    os.utime(store.path / "refs/kept" / old.id, (time.time() - 86400,) * 2)
    await store.put_aside({b"huge": old.extra[b"huge"]}, may_link=True)
    (root / "huge").unlink()
    new = await store.save()
    await store.prune()
    assert await store.restore(await store.differences(new, await store.load(old.id))) == {}
    assert (root / "huge").read_bytes() == bytes(400_000)


async def test_a_store_over_its_size_drops_the_oldest_states(store, root):
    store, saved = store(checkpoint_store_size=0.35), []
    for number in range(6):
        write(root, {"a": random.Random(number).randbytes(100_000)})
        saved.append(await store.save())
        os.utime(store.path / "refs/kept" / saved[-1].id, (time.time() - 86400 + number,) * 2)
    await store.prune()
    assert sum(path.stat().st_size for path in store.path.glob("objects/pack/*")) <= 350_000
    with pytest.raises(Pruned):
        await store.load(saved[0].id)
    assert [await store.load(each.id) for each in saved[-2:]] == saved[-2:]
