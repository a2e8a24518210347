"""What a kernel tells its host about a running command."""

from msgspec import Struct


class JobReport(Struct, frozen=True):
    pid: int
    command: str
    seconds: float
    output_size: int
    cpu_seconds: float
    """Of all its processes together."""
    awaits_others: bool
    """Whether it waits for a client, a changed file or a keypress, and is not computing just now."""

    def has_idled_since(self, earlier: "JobReport") -> bool:
        """Return whether it has done nothing but wait for a client or for input since an earlier report."""
        is_computing = abs(self.cpu_seconds - earlier.cpu_seconds) > (self.seconds - earlier.seconds) / 10
        is_printing = self.output_size != earlier.output_size
        return self.awaits_others and earlier.awaits_others and not (is_computing or is_printing)
