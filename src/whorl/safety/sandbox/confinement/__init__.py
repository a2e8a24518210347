"""Confining a process from inside it. All but `abilities` imports little, so as to start fast."""
