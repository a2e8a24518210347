"""Bringing the commits that were made in a copy into the project's repository."""

import itertools
import os
from pathlib import Path

from whorl.core.git import Git, GitError
from whorl.core.text import encodable
from whorl.safety.copies.in_kernel.plan import Plan, Taken

_QUIETLY = ("--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-gc")


def bring(staged: Path, plan: Plan, taken: Taken) -> None:
    """Move the user's branch as the copy moved its own, if that is safe. Give other commits branches."""
    project = Git(Path(plan.project), repository="here")
    copy = Git(staged).with_variables({"GIT_DIR": str(staged)})
    tips = _tips(copy)
    if new := _lacking(project, copy, tips):
        _words(project._replace(settings={"protocol.version": "2"}), "fetch", *_QUIETLY, str(staged), *new)
    head = tips.get("HEAD")
    if head and not (taken.conflicts or taken.refused):
        taken.has_moved_head = _move_head(project, copy, plan, head)
    for commit, name in _lacking(project, copy, tips).items():
        branch = _unused(project, f"whorl/{plan.name}-{name.replace('/', '-')}")
        _words(project, "branch", branch, commit)
        taken.branches.append(encodable(branch))


def _unused(project: Git, name: str) -> str:
    """Return a name that no branch has. The user may have changed one that an earlier taking made."""
    used = _tips(project)
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if each not in used)


def _move_head(project: Git, copy: Git, plan: Plan, head: str) -> bool:
    """Move the branch and the index, if the user is still where the copy began. Return whether they moved."""
    old, new = (head, plan.commit) if plan.job == "take_back" else (plan.commit, head)
    is_ahead = plan.commit not in ("", head) and _succeeds(
        project, "merge-base", "--is-ancestor", plan.commit, head
    )
    if not is_ahead or _words(project, "branch", "--show-current") != _words(
        copy, "branch", "--show-current"
    ):
        return False
    (now,) = _words(project, "rev-parse", "HEAD")
    if now == old and _succeeds(project, "read-tree", "-m", "-i", old, new):
        return _succeeds(project, "update-ref", "-m", f"whorl: {plan.job} {plan.name}", "HEAD", new, old)
    return now == new


def _tips(git: Git) -> dict[str, str]:
    """Return the commit of each branch, tag and stash, and of HEAD, by name."""
    listing = _words(
        git, "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads", "refs/tags"
    )
    tips = dict(zip(listing[::2], listing[1::2], strict=True))
    if _succeeds(git, "rev-parse", "--verify", "HEAD"):
        (tips["HEAD"],) = _words(git, "rev-parse", "HEAD")
    if _succeeds(git, "rev-parse", "--verify", "refs/stash"):
        stashes = _words(git, "rev-list", "--walk-reflogs", "refs/stash")
        tips |= {f"stash-{number}": commit for number, commit in enumerate(stashes)}
    return tips


def _lacking(project: Git, copy: Git, tips: dict[str, str]) -> dict[str, str]:
    """Return the copy's tips that no ref of the project leads to, each with its first name."""
    known = {*_tips(project).values(), *_words(project, "rev-parse", "--remotes")}
    ranges = "".join(f"{line}\n" for line in (*tips.values(), *(f"^{commit}" for commit in known)))
    listing = copy.run_blocking("rev-list", "--stdin", given=ranges.encode())
    if listing.code:
        raise GitError(f"git says: {listing.stderr.decode(errors='replace').strip()}")
    new = set(listing.stdout.decode().split())
    return {commit: name for name, commit in reversed(tips.items()) if commit in new}


def _words(git: Git, *arguments: str) -> list[str]:
    return os.fsdecode(git.output_blocking(*arguments)).split()


def _succeeds(git: Git, *arguments: str) -> bool:
    return git.run_blocking(*arguments).code == 0
