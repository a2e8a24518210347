"""Confining a process. All but `abilities` needs only the standard library, so as to start fast."""
