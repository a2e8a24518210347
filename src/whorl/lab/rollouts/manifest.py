"""What an evaluation records in run.json: its configuration, and the versions of all that it ran on."""

import contextlib
import functools
import platform
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import whorl
from whorl.features.autonomy.file_digests import digests
from whorl.lab.config import Study
from whorl.lab.results.folder import VERSION
from whorl.lab.tasks.task import digest_of

_LIBRARIES = ("ipython", "xllamacpp", "ray", "arc-agi", "arcengine", "mazebench", "gymnasium", "gepa", "trl")


def skills_digest(study: Study) -> str:
    folders = map(Path, study.config.agent.settings.get("skills", ()))
    return digest_of(*(each for folder in folders for each in digests([folder]).values()))


def manifest_of(study: Study, harness: bytes, loaded: Mapping[str, str]) -> dict[str, Any]:
    model = study.config.model.id
    weights = loaded.get(model, "")  # `local/default` is not the same model on every machine
    return {
        "version": VERSION,
        "name": study.path.stem,
        "model": model if model.endswith(weights) else f"{model} ({weights})",
        "harness": digest_of(harness),
        "skills": skills_digest(study),
        "versions": [_versions()],
        "config": study.config,
        "tasks": {each.id: each.digest for each in study.tasks},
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
    """A version number does not tell one commit from the next."""
    package = Path(whorl.__file__).parent
    return digest_of(
        *(each.read_bytes() for each in sorted(package.rglob("*")) if each.suffix in (".py", ".md"))
    )
