"""What an evaluation records in run.json: its configuration, and the versions of all that it ran on."""

import contextlib
import functools
import platform
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import whorl
from whorl.core.text import encodable
from whorl.features.autonomy.file_digests import digests
from whorl.lab.config import Study
from whorl.lab.results.folder import VERSION
from whorl.lab.tasks.task import Task, digest_of
from whorl.models.spec import ModelSpec

_LIBRARIES = ("ipython", "xllamacpp", "ray", "arc-agi", "arcengine", "mazebench", "gymnasium", "gepa", "trl")
_MODEL_SETTINGS = {
    "api": "api",
    "contextWindow": "context_window",
    "maxTokens": "max_tokens",
    "reasoning": "reasoning",
    "input": "sees",
    "tools": "native_tools",
    "compat": "compat",
}
"""The fields of a `ModelSpec`, by their names in models.json."""


def skills_digest(study: Study) -> str:
    folders = map(Path, study.config.agent.settings.get("skills", ()))
    return digest_of(*(digest for folder in folders for digest in digests([folder]).values()))


def model_settings(spec: ModelSpec) -> dict[str, Any]:
    """Return what can change a model's replies. Its address and its price cannot."""
    return {key: getattr(spec, name) for key, name in _MODEL_SETTINGS.items()}


def manifest_of(study: Study, harness: bytes, loaded: str, spec: ModelSpec) -> dict[str, Any]:
    """Return run.json. `loaded` names the embedded model, as `local/default` differs between machines."""
    model = study.config.model.id
    return {
        "version": VERSION,
        "name": study.path.stem,
        "path": encodable(str(study.path)),
        "model": model if model.endswith(loaded) else f"{model} ({loaded})",
        "harness": digest_of(harness),
        "skills": skills_digest(study),
        "versions": [_versions()],
        "config": study.config,
        **_of_tasks(study.tasks),
        "weights": spec.weights,
        "model_settings": model_settings(spec),
    }


def with_graders(recorded: dict[str, Any], study: Study) -> dict[str, Any]:
    """Return a run.json with the graders that the study has for its tasks, and all else as it was."""
    config = recorded["config"]
    run = config["run"] | {"grader_seconds": study.config.run.grader_seconds}
    added = [] if _versions() in recorded["versions"] else [_versions()]
    return recorded | {
        "path": encodable(str(study.path)),
        "config": config | {"tasks": study.config.tasks, "run": run},
        "versions": recorded["versions"] + added,
        **_of_tasks([task for task in study.tasks if task.id in recorded["tasks"]]),
    }


def _of_tasks(tasks: list[Task]) -> dict[str, dict[str, str]]:
    return {
        "tasks": {task.id: task.digest for task in tasks},
        "starts": {task.id: task.start_digest for task in tasks if task.start_digest},
        "clusters": {task.id: task.cluster for task in tasks if task.cluster},
    }


@functools.cache
def _versions() -> dict[str, str]:
    versions = {
        "whorl": whorl.__version__,
        "source": source_digest(),
        "python": sys.version.split()[0],
        "system": platform.platform(),
    }
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def source_digest() -> str:
    """Return a digest of Whorl's own source, since two commits can have the same version number."""
    paths = sorted(Path(whorl.__file__).parent.rglob("*"))
    return digest_of(*(path.read_bytes() for path in paths if path.suffix in (".py", ".md")))
