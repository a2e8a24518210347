"""How much of the sandbox is in force on this system, in the words that users are shown."""

from whorl.safety.sandbox.confinement.abilities import Abilities, abilities_soon

_UNCONFINED = (
    "This system cannot confine cells, so they run with all your rights. Only keys in the environment are "
    "withheld."
)
_SEATBELT = (
    "Seatbelt judges a file by its name alone. So git's config and hooks are read-only unless you open them "
    "with --allow-write, and no repository can be made in the workspace, but one that was prepared elsewhere "
    "can be moved in."
)
_WITHOUT_MOUNTS = (
    "This system allows no user namespaces. Hidden files can be listed, no file can be made directly in a "
    "folder above a hidden one, and a program that races the sandbox's checks from a second thread can get "
    "past them."
)
_LANDLOCK_ALONE = (
    "This system allows no user namespaces and no supervision. Cells can connect to hidden sockets, such as "
    "Docker's, change file modes, owners and times outside the workspace, write git's hooks and config, the "
    "project's settings and protected paths, list hidden files, and reach any host on the network."
)
_WITHOUT_SUPERVISION = (
    "This system allows no supervision of system calls. Cells can add files to git's folders that make your "
    "git run a program, and reach any host on the network."
)
_WITHOUT_LANDLOCK = (
    "This system lacks Landlock 2, so cells can signal your processes and write to any device that you can."
)


def gaps(offered: Abilities) -> str:
    """Describe what the sandbox cannot stop on this system, and would on another. Empty if it is whole."""
    if not offered.confines:
        return _UNCONFINED
    if offered.seatbelt:
        return _SEATBELT
    if not offered.namespaces:
        return _WITHOUT_MOUNTS if offered.supervision else _LANDLOCK_ALONE
    found = []
    if not offered.supervision:
        found.append(_WITHOUT_SUPERVISION)
    if offered.landlock < 2:
        found.append(_WITHOUT_LANDLOCK)
    return " ".join(found)


async def label(mode: str) -> str:
    """Name the sandbox that is in force, in a word or two for a status line."""
    if mode == "off":
        return mode
    offered = await abilities_soon()
    if not offered.confines:
        return "unavailable"
    if not gaps(offered):
        return mode
    return "partial" if mode == "workspace" else f"partial, {mode}"


async def describe(mode: str) -> str:
    """Return the label of a sandbox that is not off, and what it cannot stop."""
    name = await label(mode)
    missing = gaps(await abilities_soon())
    return f"{name}. {missing}" if missing else name


async def opening_notice() -> str | None:
    """Return the warning for a session's first cell, if files or the network are not fully guarded."""
    offered = await abilities_soon()
    if offered.namespaces and offered.supervision:
        return None
    if not offered.confines:
        return f"{gaps(offered)} `whorl doctor` says why, and `--sandbox off` silences this."
    if offered.seatbelt:
        return f"The sandbox is partial. {gaps(offered)}"
    return f"The sandbox is partial. {gaps(offered)} `whorl doctor` says how to get the rest."
