"""Cutting data into chunks and naming them, for the stores of variables and of files."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyfastcdc import FastCDC


def chunker(average: int) -> "FastCDC":
    """Return what cuts data where its content says, so that an insertion changes only the chunks around it.

    No chunk is longer than four times `average`. Only one thread may use it at a time.
    """
    from pyfastcdc import FastCDC

    return FastCDC(average, max_size=4 * average)


def digest(data: bytes | memoryview) -> bytes:
    """Return the name of a chunk."""
    from blake3 import blake3

    return blake3(data).digest(16)
