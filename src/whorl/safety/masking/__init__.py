"""Keeping the marker that stands for a secret out of the user's files."""
