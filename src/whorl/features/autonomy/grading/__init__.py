"""Judging work by a command, in such a way that changing the tests or their runner cannot pass it.

Before the work, call `Originals.record` and `Grader.baseline`. After it, call `Grader.judge`.
The caller supplies the function that runs a command, and so decides how that is confined. All of it blocks.
"""

from whorl.features.autonomy.grading.commands import scripts
from whorl.features.autonomy.grading.grader import MOST_RUNS, Grader, Verdict
from whorl.features.autonomy.grading.originals import Originals
from whorl.features.autonomy.grading.probing import Exited, Runner
from whorl.features.autonomy.grading.project import Project
from whorl.features.autonomy.grading.reports import Report
from whorl.features.autonomy.grading.roles import is_test_code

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
