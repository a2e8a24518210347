"""Why a store cannot do what it is asked."""

from whorl.core.errors import WhorlError


class StoreError(WhorlError):
    """A store has failed. The message is a clause that says why, for the caller to build a sentence on."""


class Unavailable(StoreError):
    """The disk or git has failed in a way that may pass, as when the disk is full."""


class TooSlow(StoreError):
    """Reading the workspace took longer than `checkpointTimeout`."""


class Pruned(StoreError):
    """The store no longer has a snapshot or step that the log names."""

    def __init__(self) -> None:
        super().__init__(
            "the checkpoint has been pruned (checkpointDays, checkpointsKept, checkpointStoreSize)"
        )


def reason_of(error: OSError) -> str:
    """Return the system's words for an error, as a clause."""
    return (error.strerror or str(error)).lower()
