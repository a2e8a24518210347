"""Where the kernel code of features takes part in running a cell. Each hook gets the cell's code."""

from collections.abc import Callable
from contextlib import AbstractContextManager

around_cell: list[Callable[[str], AbstractContextManager[None]]] = []
"""The cell runs inside these. An interrupt does not cut their own work short."""
before_cell: list[Callable[[str], None]] = []
"""These count as the start of the cell, so they can be interrupted."""
