"""Asking every tool's module for its credentials."""

from collections.abc import Collection

from whorl.safety.credentials import scopes
from whorl.safety.credentials.credential import path_of
from whorl.safety.credentials.remotes import Remotes
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.credentials.tools import cargo, go, hugging_face, npm, python, yarn
from whorl.safety.credentials.tools.git import GitSettings
from whorl.safety.credentials.tools.netrc_file import Netrc


class Discovery:
    """Finds the credentials for one session, whose remotes stay those that it found first."""

    def __init__(self, project: str, trusted_remotes: Collection[str], may_push: bool) -> None:
        self.project = project
        self._trusted_remotes, self._may_push = trusted_remotes, may_push
        self._remotes: Remotes | None = None

    def fill(self, scan: ConfigScan, allowed: Collection[str]) -> GitSettings:
        """Fill the scan in, and return git's configuration. `allowed` are the user's further addresses."""
        netrc = Netrc(scan)
        git = GitSettings(scan, netrc, self.project)
        self._add_remotes(git)
        for url in allowed:
            repositories = scopes.repositories_under(path_of(url))
            git.add(url, scopes.any_of(scopes.git_fetches(repositories), scopes.git_pushes(repositories)))
            scan.add(url, scopes.reads_under(path_of(url)), netrc.entry_for(url))
        python.find(scan, netrc)
        npm.find(scan)
        yarn.find(scan)
        cargo.find(scan, git, self.project, allowed)
        go.find(scan, netrc, git)
        hugging_face.find(scan)
        return git

    def _add_remotes(self, git: GitSettings) -> None:
        if self._remotes is None:
            self._remotes = Remotes.find(git, self.project, self._trusted_remotes)
        for url in self._remotes.own + self._remotes.submodules:
            repository = scopes.repository(path_of(url))
            requests = scopes.git_fetches(repository)
            if self._may_push and url in self._remotes.own:
                requests = scopes.any_of(requests, scopes.git_pushes(repository))
            git.add(url, requests)
