"""The `whorl` command: a thin client of the host."""

from whorl.core.interpreter import prefer_library

prefer_library()
