"""Reaching the daemon from another process. It imports only the standard library, so commands start fast."""
