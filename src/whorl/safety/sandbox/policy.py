"""What a supervisor needs to know in order to decide on changes to files."""

from msgspec import Struct
from msgspec.structs import replace

from whorl.kernel.supervision.policy import Policy


class FilePolicy(Struct, frozen=True):
    rules: dict[bytes, str]
    """The sandbox's rules."""
    pinned: tuple[bytes, ...] = ()
    has_mounts: bool = True
    git_program: bytes = b"git"
    guarded_for_git: tuple[bytes, ...] = ()
    """Config files that the rules guard, and to which a cell may still add what runs nothing."""
    repositories: tuple[bytes, ...] = ()
    """Folders in which the user runs git."""
    worktrees: bytes = b""
    """The one of them that has the sub-agents' worktrees."""
    hooks: tuple[bytes, ...] = ()
    """Folders of hooks, besides those in git folders."""
    checkout: bytes = b""
    """The project's. Each linked worktree has its own copy of the folders of hooks that are in it."""
    included: tuple[bytes, ...] = ()
    """Files that git reads as part of its config."""
    allowed: tuple[bytes, ...] = ()
    """Paths that the user has opened by name."""
    allowed_in_git: tuple[str, ...] = ()
    """`hooks`, and the names of settings."""
    users_files: tuple[bytes, ...] = ()
    """The HEAD, index and branch of the user's checkout, if the session has a worktree instead."""
    reports: bytes = b""
    """The file to which refusals are appended."""
    project: bytes = b""
    on_disk: bytes = b""
    """What a supervisor puts before a path in `project`, if cells see a private copy there."""

    def located(self, path: bytes) -> bytes:
        """Return where a supervisor finds the file that cells see at `path`."""
        is_copied = self.on_disk and (path + b"/").startswith(self.project + b"/")
        return self.on_disk + path if is_copied else path

    def as_on_disk(self) -> "FilePolicy":
        """Return the same policy for the paths that `located` gives."""
        if not self.on_disk:
            return self
        names = ("guarded_for_git", "hooks", "included", "allowed")
        return replace(
            self,
            rules=self.rules | {self.located(path): rule for path, rule in self.rules.items()},
            repositories=(*self.repositories, *map(self.located, self.repositories)),
            checkout=self.located(self.checkout),
            **{name: tuple(map(self.located, getattr(self, name))) for name in names},
        )

    def for_supervisor(self) -> tuple[Policy, ...]:
        """Return the policies that make a supervisor enforce this. Git's is first, for its exceptions."""
        return (
            Policy.of("whorl.safety.sandbox.git.enforcer:GitEnforcer", self),
            Policy.of("whorl.safety.sandbox.enforcer:FileEnforcer", self),
        )
