"""Signing cells' requests in with the user's credentials, which stay outside the sandbox."""
