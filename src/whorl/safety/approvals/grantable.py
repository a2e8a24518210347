"""Which refusals may be put to the user. The rest cannot be lifted, or only by a typed `/allow`."""

import os

from whorl.agent.agent import Agent
from whorl.agent.interfaces import FileUndo
from whorl.core.home import project_root
from whorl.core.hosts import patterns
from whorl.safety.network.access import is_metadata
from whorl.safety.sandbox import system_paths
from whorl.safety.sandbox.confinement.paths import is_within
from whorl.safety.sandbox.feature import Sandbox
from whorl.safety.sandbox.layout import own_secret_paths
from whorl.safety.sandbox.refusals import Refusal

_LONGEST_TARGET = 300


def is_grantable(agent: Agent, refusal: Refusal) -> bool:
    target = refusal.target
    holds_a_secret = any(secret.lower() in target.lower() for secret in agent.secrets.known)
    if holds_a_secret or not target.isprintable() or len(target) > _LONGEST_TARGET:
        return False  # the user could not be shown exactly what they would allow
    sandbox = agent.feature(Sandbox)
    match refusal.right:
        case "host":
            address = patterns.as_address(target)
            return patterns.canonical(target) == target and not (address and is_metadata(address))
        case "credential":
            return True
        case "read":
            return not _gives_control(agent.root, target)
        case "write" if agent.root.feature(FileUndo).has_outage() and is_within(target, _project(agent)):
            return False  # the project opens again by itself, and a question would hold up the work
        case "write":
            is_writable = sandbox.grants.mode == "workspace" and not sandbox.guards(target)
            return is_writable and not _gives_control(agent.root, target)
    return False


def _project(agent: Agent) -> str:
    return os.path.realpath(project_root(agent.root.cwd))


def _gives_control(root: Agent, path: str) -> bool:
    """Tell whether a path leads to Whorl's own files or to a service, by which a cell could answer itself."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        return True
    own = [*own_secret_paths(root), str(root.log.path.parent), *system_paths.services(root.env)]
    return any(is_within(path, real) or is_within(real, path) for real in map(os.path.realpath, own))
