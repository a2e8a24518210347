"""The stub of the command that exports a session."""

from whorl.core.stubs import stub


@stub("session.export")
def export_session(path: str | None = ...) -> dict[str, str]: ...
