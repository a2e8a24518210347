"""Letting ssh read the system's settings in a user namespace.

Root's files seem to be nobody's there, and ssh refuses an included file that is not root's or the user's.
"""

import os
from collections.abc import Iterator

from whorl.safety.sandbox.confinement import mount_api

_FOLDER = "/etc/ssh"


def adopt_included_files() -> None:
    """Cover each included file that belongs to someone else with a copy that belongs to the user."""
    contents = read_settings(f"{_FOLDER}/ssh_config")
    others = [path for path in list(contents)[1:] if os.stat(path).st_uid not in (0, os.geteuid())]
    if not others:
        return
    mount_api.mount_empty(_FOLDER)  # only for as long as it takes to make the copies
    copies = []
    for number, path in enumerate(others):
        with open(os.open(f"{_FOLDER}/{number}", os.O_CREAT | os.O_WRONLY, 0o644), "wb") as file:
            file.write(contents[path])
        copies.append(mount_api.clone_entry(f"{_FOLDER}/{number}"))
    mount_api.detach(_FOLDER)
    for path, copy in zip(others, copies, strict=True):
        mount_api.make_read_only(copy)
        mount_api.attach(copy, path)


def read_settings(config: str, home: str = "") -> dict[str, bytes]:
    """Return the content of a config file and then of all that it includes, each by its real path."""
    contents: dict[str, bytes] = {}
    waiting = [config]
    while waiting:
        path = os.path.realpath(waiting.pop())
        if path in contents or not (os.path.isfile(path) and os.access(path, os.R_OK)):
            continue
        with open(path, "rb") as file:
            contents[path] = file.read()
        waiting += _included_by(contents[path], os.path.dirname(config), home)
    return contents


def _included_by(content: bytes, folder: str, home: str) -> Iterator[str]:
    for line in os.fsdecode(content).splitlines():
        keyword, *patterns = line.replace("=", " ", 1).replace('"', "").split() or [""]
        if keyword.lower() != "include":
            continue
        import glob  # only here, since every kernel's start waits for this module

        for pattern in patterns:
            yield from glob.glob(home + pattern[1:] if pattern[0] == "~" else os.path.join(folder, pattern))
