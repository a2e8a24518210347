"""Folder tasks that have an `environment/`, as those of Terminal-Bench and Harbor do."""
