"""Putting related tasks in clusters."""

import dataclasses
import fnmatch
from collections.abc import Sequence

from whorl.lab.tasks.task import Task


def matching(tasks: Sequence[Task], pattern: str) -> list[Task]:
    """Return the tasks whose name is `pattern`, or matches it as a glob."""
    return [task for task in tasks if task.id == pattern or fnmatch.fnmatchcase(task.id, pattern)]


def clustered(tasks: Sequence[Task], patterns: Sequence[str], by_source: bool) -> list[Task]:
    """Return the tasks, with the same `cluster` for those that are related, directly or through others.

    Copies are related, and so are the tasks that one pattern matches, and those with one `source` or commit.
    A source that every task has is the setting of the evaluation, like a corpus, and relates none.
    """
    sources_differ = len({task.source for task in tasks}) > 1
    links = {task.id: [f"copy {task.digest}"] for task in tasks}
    for task in tasks:
        if by_source and sources_differ and task.source:
            links[task.id].append(f"source {task.source}")
        if by_source:
            links[task.id] += [f"commit {commit}" for commit in task.commits]
    for pattern in patterns:
        for task in matching(tasks, pattern):
            links[task.id].append(f"pattern {pattern}")
    clusters = _connected(links)
    return [dataclasses.replace(task, cluster=clusters[task.id]) for task in tasks]


def _connected(links: dict[str, list[str]]) -> dict[str, str]:
    """Name the cluster of each task that shares a link with another, after one of its tasks."""
    sharing: dict[str, list[str]] = {}
    for task, own in links.items():
        for link in own:
            sharing.setdefault(link, []).append(task)
    clusters = dict.fromkeys(links, "")
    for first in links:
        waiting = [first]
        while waiting:
            for link in links[waiting.pop()]:
                related = sharing.pop(link, [])
                if len(related) > 1:
                    clusters |= dict.fromkeys(related, first)
                    waiting += related
    return clusters
