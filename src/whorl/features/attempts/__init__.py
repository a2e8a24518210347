"""Trying several ways at once, each in a copy of the session, and taking the one that the gates choose."""
