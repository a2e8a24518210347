"""Saving a kernel's values as pickles, and loading them again."""
