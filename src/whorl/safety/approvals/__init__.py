"""Asking the user to allow what the sandbox has refused."""
