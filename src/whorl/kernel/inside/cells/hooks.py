"""Where the kernel code of features takes part in running a cell. A cell's hooks get its code."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

on_start: list[Callable[[Any], None]] = []
"""These get IPython's shell, once, before the first cell."""
around_cell: list[Callable[[str], AbstractContextManager[None]]] = []
"""The cell runs inside these. An interrupt does not cut their own work short."""
around_check: list[Callable[[str], AbstractContextManager[None]]] = []
"""A user's check runs inside these, so that it finds the programs that a cell's commands do."""
before_cell: list[Callable[[str], None]] = []
"""These count as the start of the cell, so they can be interrupted."""
