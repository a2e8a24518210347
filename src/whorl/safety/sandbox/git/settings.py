"""Reading git's settings, and telling those that cannot make it run a program."""

import os
import re
from pathlib import Path

from whorl.core.git import Git

Setting = tuple[bytes, bytes]
"""A key as git spells it, with its section and name in lower case, and a value."""

_TIMEOUT_SECONDS = 5
_HARMLESS = re.compile(
    rb"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks
        |autocrlf|eol|safecrlf|sparsecheckout(cone)?|quotepath|longpaths|untrackedcache|compression|abbrev
        |whitespace|commentchar|sharedrepository|splitindex|commitgraph)
    |(user|author|committer)\.(name|email|useconfigonly)
    |branch\..+\.(merge|rebase|description|vscode-merge-base|gh-merge-base) | branch\.(sort|autosetup\w+)
    |remote\..+\.(fetch|push|tagopt|mirror|prune|prunetags|promisor|partialclonefilter|gh-resolved
        |skipdefaultupdate|skipfetchall)
    |submodule\.(.+\.)?(active|branch|ignore|shallow|fetchrecursesubmodules|recurse)
    |extensions\.(objectformat|worktreeconfig|partialclone|refstorage|relativeworktrees)
    |(advice|color|status|rerere|index|column)\..+
    |init\.defaultbranch | pull\.(rebase|ff) | push\.(default|autosetupremote|followtags)
    |fetch\.(prune|prunetags) | merge\.(ff|conflictstyle|renames) | rebase\.(autostash|autosquash|updaterefs)
    |(commit|tag)\.gpgsign | gc\.auto\w* | maintenance\.auto | diff\.(renames|algorithm|colormoved)
    |log\.(date|decorate|follow) | blame\.ignorerevsfile | http\.postbuffer | receive\.denycurrentbranch
    |safe\.directory | lfs\.(repositoryformatversion|.+\.access|.+\.locksverify)""",
    re.VERBOSE | re.DOTALL,
)
_OF_GIT_LFS = {
    (b"filter.lfs.clean", b"git-lfs clean -- %f"),
    (b"filter.lfs.smudge", b"git-lfs smudge -- %f"),
    (b"filter.lfs.smudge", b"git-lfs smudge --skip -- %f"),
    (b"filter.lfs.process", b"git-lfs filter-process"),
    (b"filter.lfs.process", b"git-lfs filter-process --skip"),
    (b"filter.lfs.required", b"true"),
}
"""What `git lfs install` writes. These run the user's own Git LFS, which a cell cannot make run anything."""
_ADDRESS = re.compile(
    rb"(remote|submodule)\..+\.(push)?url|branch\..+\.(push)?remote|remote\.pushdefault", re.DOTALL
)
_ON_THE_NETWORK = re.compile(rb"(https?|ssh|git)://[^-]|[^-/:][^/:]*:(?!:|//)")


def read(program: bytes, content: bytes) -> list[Setting] | None:
    """Return the settings in a config file as git itself reads them, or None if it cannot."""
    git = Git(Path("/"), {}, program, disable_hooks=False, ignore_user_settings=True, repository="none")
    options = ("--file", "-", "--no-includes", "--null", "--list")
    try:
        done = git.run_blocking("config", *options, given=content, timeout=_TIMEOUT_SECONDS)
    except OSError:
        return None
    rows = (row.partition(b"\n") for row in done.stdout.split(b"\0")[:-1])
    return None if done.code else [(key, value) for key, _, value in rows]


def is_harmless(key: bytes, value: bytes) -> bool:
    """Tell whether this setting runs nothing, whatever else is on the disk."""
    if key.startswith(b"submodule.") and key.endswith(b".update"):
        return not value.startswith(b"!")
    if _ADDRESS.fullmatch(key):
        return _ON_THE_NETWORK.match(value) is not None
    return (key, value) in _OF_GIT_LFS or _HARMLESS.fullmatch(key) is not None


def hook_folder(checkout: bytes, value: bytes) -> bytes:
    """Return the folder to guard for this `core.hooksPath`.

    Husky's hooks are in a folder named `_`, and each runs the script of its name beside that.
    """
    return os.path.realpath(os.path.join(checkout, value).removesuffix(b"/_"))


def local_remote(key: bytes, value: bytes) -> bytes | None:
    """Return the path, if this setting makes a folder a remote. A push runs the hooks that it has."""
    path = value.removeprefix(b"file://")
    is_path = b":" not in path.partition(b"/")[0] and not path.startswith((b"~", b"-"))
    return path if _ADDRESS.fullmatch(key) and is_path else None
