"""The stub of the command that widens the sandbox."""

from whorl.core.stubs import stub


@stub("sandbox.allow")
def allow() -> str: ...
