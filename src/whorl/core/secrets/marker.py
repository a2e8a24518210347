"""What stands in the place of a secret. Kernels import this module, so it imports nothing."""

MARKER = "[redacted key]"
