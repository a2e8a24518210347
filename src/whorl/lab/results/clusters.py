"""Which tasks are copies of each other, and which are related. Neither kind is an independent observation."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from whorl.lab.results.intervals import Cluster
from whorl.lab.tasks.task import Task


class Clusters:
    def __init__(self, digests: Mapping[str, str], names: Mapping[str, str]) -> None:
        """`digests` has each task's digest, and `names` the cluster of each task that is in one."""
        self._digests = digests
        self._names = names

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> "Clusters":
        return cls({task.id: task.digest for task in tasks}, {task.id: task.cluster for task in tasks})

    @classmethod
    def recorded_in(cls, manifest: dict[str, Any]) -> "Clusters":
        return cls(manifest["tasks"], manifest.get("clusters", {}))

    def group(self, values: Mapping[str, float]) -> list[Cluster]:
        """Group the tasks' values. Copies are averaged into one task, as repeats are."""
        copies = defaultdict[str, defaultdict[str, list[float]]](lambda: defaultdict(list))
        for task, value in values.items():
            digest = self._digests.get(task, task)
            copies[self._names.get(task) or digest][digest].append(value)
        return [
            Cluster(statistics.fmean(map(statistics.fmean, tasks.values())), len(tasks))
            for tasks in copies.values()
        ]

    def count(self) -> int:
        return len(self.group(dict.fromkeys(self._digests, 0.0)))
