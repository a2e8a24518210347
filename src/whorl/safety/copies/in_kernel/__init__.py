"""Applying a copy's changes in a kernel, so that the sandbox judges each write and undo records it."""
