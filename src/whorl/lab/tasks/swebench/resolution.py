"""Whether a run of the tests resolves a SWE-bench task."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

_DJANGO_ID = re.compile(r"\w+ \([\w.]+\)")


@dataclass(frozen=True)
class Expected:
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]

    @property
    def files(self) -> list[str]:
        """The test files that the ids name. SymPy's ids name none."""
        ids = (*self.fail_to_pass, *self.pass_to_pass)
        return sorted({id.partition("::")[0] for id in ids if "::" in id})

    @property
    def obstacle(self) -> str:
        """Why pytest cannot tell whether these tests pass, if it cannot."""
        if not self.fail_to_pass:
            return "Its row has no FAIL_TO_PASS tests."
        if any(map(_DJANGO_ID.fullmatch, (*self.fail_to_pass, *self.pass_to_pass))):
            return "Its test ids are those of Django's own runner, and Whorl runs only pytest."
        return ""

    def unmet(self, results: Mapping[str, str]) -> list[str]:
        """Return the tests that keep the task from being resolved, given the status of each that ran."""
        results = {id: status for id, status in results.items() if status != "absent"}
        statuses: defaultdict[str, set[str]] = defaultdict(set)
        for id, status in results.items():
            for name in _other_names(id):
                statuses[name].add(status)
        statuses.update({id: {status} for id, status in results.items()})

        def lacking(ids: tuple[str, ...], *allowed: str) -> list[str]:
            return [id for id in ids if not (statuses[id] and statuses[id].issubset(allowed))]

        return lacking(self.fail_to_pass, "passed") + lacking(self.pass_to_pass, "passed", "skipped")


def _other_names(id: str) -> set[str]:
    """Return what the data set may call a test. It was made from logs, which were split at spaces."""
    test, bracket, parameters = id.partition("[")
    names = {id.partition(" ")[0], " ".join(id.split())}
    if not bracket:
        names.add(test.rpartition("::")[2])  # SymPy's runner prints only the function
    if parameters.startswith("/"):
        names.add(f"{test}[/{parameters.rpartition('/')[2]}")
    return names
