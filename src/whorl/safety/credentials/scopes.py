"""Patterns for the requests that a credential may be added to. They match `METHOD /path?query`."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

READ = "(?:GET|HEAD) "
QUERY = r"(?:\?.*)?"

_AMBIGUOUS_PATH = re.compile(r"/\.\.?(?:/|$)|[\\;?#%\x00-\x1f\x7f]")
_METHOD_IN_QUERY = re.compile(r"(?:^|[&;])_?method=", re.IGNORECASE)
_METHOD_HEADERS = {b"x-http-method-override", b"x-http-method", b"x-method-override"}
_PATH_HEADERS = {b"x-original-url", b"x-rewrite-url"}
_NOT_A_REPOSITORYS_FILE = r"(?![^?]*/(?:archive|blob|contents|raw|repository|tarball|tree|zipball)/)"


def describe(method: str, target: str, header_names: Iterable[bytes]) -> str:
    """Return a request as patterns see it, or nothing if a server might take it for a different one."""
    path, mark, query = target.partition("?")
    path = unquote(path)
    is_overridden = not (_METHOD_HEADERS | _PATH_HEADERS).isdisjoint(header_names)
    if is_overridden or _AMBIGUOUS_PATH.search(path) or _METHOD_IN_QUERY.search(unquote(query)):
        return ""
    return f"{method} {path}{mark}{query}"


def any_of(*patterns: str) -> str:
    return "(?:" + "|".join(patterns) + ")"


def reads_under(path: str) -> str:
    """Match reading this path and all below it."""
    return READ + re.escape(path) + "(?:[/?].*)?"


def downloads(ending: str) -> str:
    """Match reading a package anywhere on a server, since an index often keeps its files in another folder.

    A git host may serve packages too, and its archives of repositories do not count.
    """
    return READ + _NOT_A_REPOSITORYS_FILE + "[^?]*" + ending + QUERY


def repository(path: str) -> str:
    """Return the pattern for the path of one git repository."""
    return re.escape(path.removesuffix(".git")) + r"(?:\.git)?"


def repositories_under(path: str) -> str:
    """Return the pattern for the path of a git repository, or of any below it."""
    return repository(path) + "(?:/[^?]+)?"


def git_fetches(repository: str) -> str:
    """Match what git and Git LFS ask when they fetch from a repository, given the pattern for its path."""
    return any_of(
        rf"{READ}{repository}/info/refs(?:\?service=git-upload-pack)?",
        rf"{READ}{repository}/(?:HEAD|objects/(?:info|pack|[0-9a-f]{{2}})/[\w.-]+)",
        rf"{READ}{repository}/(?:info/lfs|gitlab-lfs)/.*",
        rf"POST {repository}/(?:git-upload-pack|info/lfs/objects/batch)",
    )


def git_pushes(repository: str) -> str:
    """Match what git and Git LFS ask when they push to a repository, given the pattern for its path."""
    return any_of(
        rf"GET {repository}/info/refs\?service=git-receive-pack",
        rf"POST {repository}/git-receive-pack",
        rf"(?:POST|PUT) {repository}/(?:info/lfs|gitlab-lfs)/.*",
    )
