"""The ways to talk to a session: the terminal, `-p`, editors, RPC and the Python API."""
