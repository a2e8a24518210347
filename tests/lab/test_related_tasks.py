"""Copies, clusters, splits and samples."""

import json
import shutil

import pytest

from testbed.studies import task
from whorl.core.errors import UsageError
from whorl.lab import config, splits
from whorl.lab.results.clusters import Clusters
from whorl.lab.results.intervals import Cluster


def load(folder, more="", tasks='kind = "folders"\npath = "tasks"', **options):
    (folder / "eval.toml").write_text(f'[model]\nid = "mine/m"\n[tasks]\n{tasks}\n{more}')
    return config.load(folder / "eval.toml", **options)


def write(folder, *names):
    for name in names:
        task(folder / "tasks" / name, name, "true")


def capture(folder, name, time, session=None, project="/project"):
    origin = f'[origin]\nsession = "{session or name}"\ntime = {time}\n[paths]\nhide = ["{project}"]'
    (task(folder / "tasks" / name, name, "true") / "task.toml").write_text(origin)


def divided(study, out=None):
    parts = splits.divide(study, out)
    if out:
        splits.remember(parts, out)
    return ["".join(each.id for each in part) for part in (parts.train, parts.validation, parts.test)]


def test_copies_count_once_and_related_tasks_are_one_cluster(tmp_path):
    write(tmp_path, "a1", "a2", "b1", "c")
    shutil.copytree(tmp_path / "tasks/a2", tmp_path / "tasks/b2")
    study = load(tmp_path, 'clusters = ["a*", "b*"]')
    scores = {"a1": 1, "a2": 0, "b1": 1, "b2": 1, "c": 0}
    assert Clusters.of(study.tasks).group(scores) == [Cluster(2.5 / 3, 3), Cluster(0, 1)]
    with pytest.raises(UsageError, match=r"line 6: There is no task 'z\*'"):
        load(tmp_path, 'clusters = ["z*"]')


def test_questions_on_one_context_are_related_unless_all_are_on_it(tmp_path):
    choices = {f"choice_{letter}": letter for letter in "ABCD"} | {"answer": "A"}
    rows = [{"_id": f"q{n}", "context": f"Text {n // 3}", "question": f"{n}?"} | choices for n in range(9)]

    def sizes(rows, more=""):
        (tmp_path / "data.json").write_text(json.dumps(rows))
        tasks = load(tmp_path, more, 'kind = "longbench-v2"\npath = "data.json"').tasks
        return [size for _, size in Clusters.of(tasks).group({each.id: 0 for each in tasks})]

    assert (sizes(rows), sizes(rows[:3]), sizes(rows, "cluster_by_source = false")) == (
        [3] * 3,
        [1] * 3,
        [1] * 9,
    )


def test_a_cluster_stays_in_one_split(tmp_path):
    write(tmp_path, *(letter + digit for letter in "abcdef" for digit in "123"))
    clusters = f"clusters = {[f'{letter}*' for letter in 'abcdef']}\n"
    parts = divided(load(tmp_path, clusters))
    assert all(parts) and all(part.count(letter) in (0, 3) for part in parts for letter in "abcdef")
    assert divided(load(tmp_path, f"{clusters}[split]\ntest = ['a1']"))[2] == "a1a2a3"
    with pytest.raises(UsageError, match="a2 is in test and, as the related task a1, in train"):
        divided(load(tmp_path, f"{clusters}[split]\ntrain = ['a1']\ntest = ['a2']"))


def test_captured_tasks_are_split_by_time_and_never_return_to_the_test(tmp_path):
    for time, name in enumerate("dcba", 1):
        capture(tmp_path, name, time)
    assert divided(load(tmp_path), tmp_path) == ["cd", "b", "a"]
    capture(tmp_path, "e", 5)
    capture(tmp_path, "f", 6)
    assert divided(load(tmp_path), tmp_path) == ["bcd", "a", "ef"]
    assert divided(load(tmp_path, "[split]\ntest = 0.8"), tmp_path) == ["bcd", "a", "ef"]
    with pytest.raises(UsageError, match="e is in train, and its files may hold the answer to a"):
        divided(load(tmp_path, "[split]\ntrain = ['e']\ntest = ['a']"))
    capture(tmp_path, "x", 9, project="/another")
    assert divided(load(tmp_path, "[split]\ntrain = ['x', 'd']\ntest = ['f']"))[0] == "dx"


def test_the_runs_of_one_session_stay_together_with_those_between_them(tmp_path):
    for time, (name, session) in enumerate(zip("abcde", "SxSyz", strict=True), 1):
        capture(tmp_path, name, time, session)
    assert divided(load(tmp_path)) == ["abc", "d", "e"]


def test_a_larger_sample_holds_every_smaller_one_and_what_an_earlier_run_drew(tmp_path):
    write(tmp_path, *(f"t{n}" for n in range(30)))
    drawn = [{each.id for each in load(tmp_path, f"sample = {size}").tasks} for size in (4, 5, 6, 22)]
    assert drawn[0] < drawn[1] < drawn[2] < drawn[3]
    others = sorted({f"t{n}" for n in range(30)} - drawn[3])[:5]
    assert set(others) < {each.id for each in load(tmp_path, "sample = 6", drawn=others).tasks}
