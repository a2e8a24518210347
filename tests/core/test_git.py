import os

import pytest

from whorl.core.errors import WhorlError
from whorl.core.git import Git, GitError


@pytest.fixture
def git(tmp_path):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    git = Git(tmp_path, env, settings={"user.name": "A", "user.email": "a@example.invalid"})
    git.output_blocking("init", "--quiet")
    return git


async def test_a_repositorys_hooks_run_only_if_they_are_left_on(git, tmp_path):
    hook = tmp_path / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho not today >&2; exit 1\n")
    hook.chmod(0o755)
    commit = ("commit", "--allow-empty", "--message", "One")
    assert await git.succeeds(*commit)
    with pytest.raises(GitError, match="git says: not today"):
        await git._replace(disable_hooks=False).output(*commit)


async def test_the_users_settings_can_be_ignored(git, tmp_path):
    (tmp_path / ".gitconfig").write_text("[alias]\nmine = status\n")
    assert await git.find("config", "alias.mine") == "status"
    assert await git._replace(ignore_user_settings=True).find("config", "alias.mine") is None


async def test_a_nested_folder_is_not_taken_for_the_repository_above_it(git, tmp_path):
    (tmp_path / "inner").mkdir()
    assert await git._replace(folder=tmp_path / "inner").succeeds("status")
    assert not await git.inside("inner").succeeds("status")
    assert not await git._replace(repository="none").succeeds("status")


async def test_a_git_that_cannot_start_has_not_refused(git):
    with pytest.raises(WhorlError, match=r"Cannot run git in .*missing: No such file"):
        await git.inside("missing").find("status")
