"""`whorl harness check`: testing whether a lesson helps, by running tasks with and without it."""
