"""The results of evaluations: how they are stored, their statistics, and their reports."""
