"""Judging work by a command, in such a way that changing the tests or their runner cannot pass it.

Before the work, call `Originals.record` and `Grader.baseline`. After it, call `Grader.judge`.
The caller supplies the function that runs a command, and so decides how that is confined. All of it blocks.
"""

from whorl.grading.commands import scripts
from whorl.grading.grader import MOST_RUNS, Grader, Verdict
from whorl.grading.originals import Originals
from whorl.grading.probing import Exited, Runner
from whorl.grading.project import Project
from whorl.grading.reports import Report
from whorl.grading.roles import is_test_code

__all__ = [
    "MOST_RUNS",
    "Exited",
    "Grader",
    "Originals",
    "Project",
    "Report",
    "Runner",
    "Verdict",
    "is_test_code",
    "scripts",
]
