"""A string that the model is shown in another form than its value, such as a file as a numbered page."""

from collections.abc import Callable
from typing import Any


class Presented(str):
    """Only a cell's own output gets the other form. Files, f-strings and all other code get the value."""

    present: Callable[[], str]

    def __str__(self) -> str:
        return self  # so that `print` hands the stream this object, and not a plain copy

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.present())
