"""Grading the work on a folder task, in such a way that the work cannot fake its score."""
