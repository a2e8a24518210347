"""Letting ssh read the system's settings in a user namespace.

Root's files seem to be nobody's there, and ssh refuses an included file that is not root's or the user's.
"""

import os

from whorl.kernel.sandbox import trees

_FOLDER = "/etc/ssh"


def adopt_included_files() -> None:
    """Cover each included file that belongs to someone else with a copy that belongs to the user."""
    contents: dict[str, bytes] = {}
    _read(f"{_FOLDER}/ssh_config", contents)
    others = [path for path in list(contents)[1:] if os.stat(path).st_uid not in (0, os.geteuid())]
    if not others:
        return
    trees.mount_empty(_FOLDER)  # only for as long as it takes to make the copies
    copies = []
    for number, path in enumerate(others):
        with open(os.open(f"{_FOLDER}/{number}", os.O_CREAT | os.O_WRONLY, 0o644), "wb") as file:
            file.write(contents[path])
        copies.append(trees.clone_entry(f"{_FOLDER}/{number}"))
    trees.detach(_FOLDER)
    for path, copy in zip(others, copies, strict=True):
        trees.make_read_only(copy)
        trees.attach(copy, path)


def _read(path: str, contents: dict[str, bytes]) -> None:
    """Add a config file, and then those that it includes."""
    path = os.path.realpath(path)
    if path in contents or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return
    with open(path, "rb") as file:
        contents[path] = file.read()
    for line in os.fsdecode(contents[path]).splitlines():
        keyword, *patterns = line.replace("=", " ", 1).replace('"', "").split() or [""]
        if keyword.lower() == "include":
            import glob

            for pattern in patterns:
                for included in glob.glob(os.path.join(_FOLDER, pattern)):
                    _read(included, contents)
