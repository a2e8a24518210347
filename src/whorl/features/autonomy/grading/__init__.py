"""Judging work by a command, in such a way that changing the tests or their runner cannot pass it.

Before the work, call `Originals.record` and `Grader.baseline`. After it, call `Grader.judge`.
The caller supplies the function that runs a command, and so decides how that is confined. All of it blocks.
"""
