"""What a project's own settings may do before the user trusts it, and the record of that trust."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, to_builtins

from whorl.core import files, jsonfile
from whorl.core.home import Home

# A list of what is harmless, so that a new setting needs trust until somebody has thought about it.
_HARMLESS = {
    *("protect", "rules", "deny", "appendSystemPrompt", "contextFiles", "defaultThinkingLevel"),
    *("compactAt", "outputLimit", "inlineLimit", "cellTimeout", "jobGrace", "maxOutage", "streamIdleTimeout"),
    *("harnessBudget", "evictionThreshold", "snapshotPatience", "forkKernels", "replaceOldOutputs"),
}
_TIGHTER = (
    ("sandbox", "read-only"),
    ("network", False),
    ("autoRefine", False),
    ("discoverSkills", False),
    ("requireCheck", True),
    ("allowTestChanges", False),
)
_MODELS = ("defaultModel", "defaultProvider", "fallbackModel")
_LIMITS = {
    *("maxCost", "maxDepth", "autonomousGateRetries", "autonomousGateTimeoutMs", "autonomousTimeoutMs"),
    *("autonomousMaxContinuations", "autonomousMaxTurns", "autonomousMaxTokens"),
}


class _Trusted(Struct):
    projects: dict[str, dict[str, Any]] = {}
    """By root, the settings and MCP servers that the user saw when they trusted it."""
    doubted: list[str] = []
    """The roots whose settings a cell may have written."""
    version: int = 1


def settings_of(root: Path) -> Path:
    return root / ".whorl" / "settings.json"


def needing_trust(home: Home, root: Path, project: Mapping[str, Any], own: Struct) -> dict[str, Any]:
    """Return the project's settings that could loosen the user's `own`, start something, or be an agent's."""
    if not project or str(root) in _read(home).doubted:
        return dict(project)
    limits = to_builtins(own)
    meant = to_builtins(jsonfile.convert(project, type(own), str(settings_of(root))))  # "2.5" is a number

    def is_harmless(key: str, value: Any) -> bool:
        if key in _MODELS:  # a provider's is the user's own, but an embedded one is downloaded and run
            return str(value).partition("/")[0] != "local"
        if key in _LIMITS:
            return value is not None and (limits[key] is None or value <= limits[key])
        return key in _HARMLESS or (key, value) in _TIGHTER

    return {key: value for key, value in project.items() if not is_harmless(key, meant[key])}


def is_trusted(home: Home, root: Path, settings: Mapping[str, Any]) -> bool:
    """Return whether the user has trusted these very settings. If they change, trust must be given again."""
    seen = _read(home).projects.get(str(root))
    return seen is not None and all(key in seen and seen[key] == value for key, value in settings.items())


def seen(home: Home, root: Path) -> Mapping[str, Any]:
    """Return all that the user saw when they trusted the project."""
    return _read(home).projects.get(str(root), {})


def record(home: Home, root: Path, settings: Mapping[str, Any] | None) -> None:
    """Trust a project with these settings. None takes the trust back."""
    stored = _read(home)
    if settings is None:
        stored.projects.pop(str(root), None)
    else:
        stored.projects[str(root)] = dict(settings)
        stored.doubted = [other for other in stored.doubted if other != str(root)]
    _write(home, stored)


def extend(home: Home, root: Path, settings: Mapping[str, Any]) -> None:
    """Add these settings, and no others, to what is trusted in a project."""
    stored = _read(home)
    stored.projects.setdefault(str(root), {}).update(settings)
    _write(home, stored)


def doubt(home: Home, root: Path) -> None:
    """Record that a cell may have written a project's settings, so that all of them need trust."""
    stored = _read(home)
    if str(root) not in stored.doubted:
        stored.doubted.append(str(root))
        _write(home, stored)


def follow(home: Home, old: Path, new: Path, is_same_folder: bool) -> None:
    """Carry any doubt about a moved project to its new root, and its trust if it is the same folder."""
    stored = _read(home)
    if is_same_folder and str(old) in stored.projects:
        stored.projects.setdefault(str(new), stored.projects[str(old)])
        _write(home, stored)
    if str(old) in stored.doubted:
        doubt(home, new)


def _write(home: Home, stored: _Trusted) -> None:
    files.replace(home.trust, json.dumps(to_builtins(stored), indent=2).encode())


def _read(home: Home) -> _Trusted:
    return jsonfile.convert(jsonfile.read_object(home.trust), _Trusted, str(home.trust))
