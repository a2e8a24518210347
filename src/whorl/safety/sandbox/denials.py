"""Recognising the sandbox's refusals in a cell's output, and saying how to lift them."""

import os
import re
from collections.abc import Collection

from whorl.agent.agent import Agent
from whorl.core.secrets.stores import homes
from whorl.safety.sandbox.confinement.paths import is_within, parents
from whorl.safety.sandbox.confinement.rules import HIDE, READ, WRITE, PathRules, rule_at
from whorl.safety.sandbox.layout import protected_paths
from whorl.safety.sandbox.refusals import Advice, Refusal, how_to_lift
from whorl.safety.sandbox.system_paths import Env

_REFUSED = re.compile(
    r"read-only file system|resource busy|permission denied|operation not permitted|EROFS|EBUSY|EACCES|EPERM"
    r"|(could not|failed to|unable to) create",
    re.IGNORECASE,
)
_MAKES_A_FOLDER = re.compile(r"mkdir|makedirs|create\w* (\w+ )?(director|folder)", re.IGNORECASE)
_MISSING = re.compile(r"No such file|ENOENT")
_OFFLINE = re.compile(
    r"Network is unreachable|failure in name resolution|Could not resolve|ENETUNREACH|EAI_AGAIN|dns error"
)
_PIP_FAILED = "Could not install packages"
_FOR_PIP = "`%pip install` needs no permission, and nor does a virtual environment in the project."
_PUSH_FAILED = re.compile(
    r"unable to create temporary object directory.*?^To ([^\n]+)", re.DOTALL | re.MULTILINE
)
_PATH = re.compile(r"""(?<!\w)['"‘`]([^'"’`\n]+)['"’`]|([^\s'"‘’`:,()]+)""")  # noqa: RUF001
_LONGEST_LINE = 1000
_SHARED_IN_HOME = (
    *(".cache", ".config", ".local", ".local/share", ".local/state", ".local/bin", ".local/lib", "bin"),
    *("Library", "Library/Caches", "Library/Application Support", "Library/Preferences", "Library/Logs"),
    *("Desktop", "Documents", "Downloads"),
)
_SHARED_IN_SYSTEM = (
    *("/etc", "/opt", "/run", "/srv", "/var/cache", "/var/lib", "/var/log", "/Applications", "/Library"),
    *(f"{top}/{name}" for top in ("/usr", "/usr/local") for name in ("bin", "sbin", "lib", "share")),
)
_SHARED_BY_VARIABLE = (
    *(f"XDG_{kind}_HOME" for kind in ("CACHE", "CONFIG", "DATA", "STATE")),
    "XDG_RUNTIME_DIR",
)


def explain_settings(output: str, network: bool, withheld: Collection[str]) -> str | None:
    """Say how to get the network or a withheld variable, if a cell's output shows that it lacks one."""
    if not network and _OFFLINE.search(output):
        return "The sandbox has no network. The user can lift that with `/allow network`."
    for name in withheld:
        if re.search(rf"\b{re.escape(name)}\b(?!=)", output) and re.search(r"Error|not set|unbound", output):
            return f"The sandbox withholds {name}. {how_to_lift('env', name, '--pass-env')}"
    return None


def explain_files(output: str, code: str, agent: Agent, rules: PathRules) -> Advice | None:
    """Say how to open the path that the output of a cell's `code` shows to be refused, if it shows one."""
    if push := _PUSH_FAILED.search(output):
        remote = os.path.realpath(os.path.join(agent.cwd, push[1].strip().removeprefix("file://")))
        if os.path.isdir(remote) and rule_at(rules, remote) == READ:
            return _offer_to_write(remote)
    for line in output.splitlines():
        is_refused = _REFUSED.search(line)
        if not (is_refused or _MISSING.search(line)):
            continue
        words = [quoted or bare for quoted, bare in _PATH.findall(line[:_LONGEST_LINE].replace("\0", ""))]
        for word in reversed(words):
            path = os.path.realpath(os.path.join(agent.cwd, word))
            if word.startswith(("/bin/", "/usr/bin/")) and line.startswith(word):
                continue  # the program that complains
            if rule_at(rules, path) == HIDE and os.path.exists(path):
                remedy = how_to_lift("read", path, "--allow-read")
                return Advice(f"The sandbox hides {path}. {remedy}", Refusal("read", path))
            if not is_refused or rule_at(rules, path) == WRITE or not ("/" in word or os.path.exists(path)):
                continue
            if not os.access(_nearest_existing(path), os.W_OK):
                continue  # it would be refused outside too
            if any(is_within(path, os.path.realpath(guarded)) for guarded in protected_paths(agent.root)):
                return Advice(f"{_nearest_existing(path)} is protected: it must stay as it is.")
            if any(map(_is_git_folder, parents(path))):
                continue  # the supervisor reports these, with the hook or setting that is at stake
            advice = _advice_on_writing(path, _broad_folders(agent.root.env), f"{code}\n{output}")
            return Advice(f"{advice.text} {_FOR_PIP}") if _PIP_FAILED in line else advice
    return None


def _advice_on_writing(path: str, broad: Collection[str], context: str) -> Advice:
    """Offer the narrowest path that would let the write succeed, and never a broad folder."""
    while path in broad:
        meant = _named_below(path, context)  # `mkdir -p` names only the first folder that it could not make
        if meant is None:
            return Advice(
                f"The sandbox keeps {path} read-only. The user can open one program's folder in it, even a "
                f"new one, with `/allow write {os.path.join(path, 'NAME')}`, or with --allow-write."
            )
        path = meant
    if os.path.exists(path):
        return _offer_to_write(path)
    above = os.path.dirname(path)
    new_folders = [parent for parent in parents(path) if parent not in broad and not os.path.exists(parent)]
    if new_folders:
        return _offer_to_write(new_folders[-1])
    if _MAKES_A_FOLDER.search(context) and not os.path.splitext(path)[1]:
        return _offer_to_write(path)
    if above not in broad:
        return _offer_to_write(above)
    return Advice(f"{_offer_to_write(path).text} If it is to be a file, the user must create it first.")


def _broad_folders(env: Env) -> set[str]:
    """Return the folders that hold the files of many programs, and all above them."""
    shared = [*_SHARED_IN_SYSTEM, *(env[name] for name in _SHARED_BY_VARIABLE if env.get(name))]
    shared += [f"{home}/{name}" for home in homes(env) for name in _SHARED_IN_HOME]
    spellings = {*shared, *map(os.path.realpath, shared)}
    return {os.path.realpath(path) for folder in spellings for path in (folder, *parents(folder))}


def _named_below(folder: str, context: str) -> str | None:
    """Return the entry of a missing folder that the cell's code or output names last."""
    if os.path.exists(folder):
        return None
    names = re.findall(rf"(?<![\w.-]){re.escape(os.path.basename(folder))}/(\.?\w[\w.-]*)", context)
    return f"{folder}/{names[-1]}" if names else None


def _nearest_existing(path: str) -> str:
    return next(candidate for candidate in (path, *parents(path)) if os.path.exists(candidate))


def _is_git_folder(path: str) -> bool:
    return os.path.isfile(f"{path}/HEAD") and os.path.isdir(f"{path}/objects")


def _offer_to_write(path: str) -> Advice:
    remedy = how_to_lift("write", path, "--allow-write")
    return Advice(f"The sandbox keeps {path} read-only. {remedy}", Refusal("write", path))
