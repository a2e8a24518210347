"""Telling the ignored folders that a tool can make again from those that may hold a user's own data."""

import os

_CACHES = {b"__pycache__", b".pytest_cache", b".mypy_cache", b".ruff_cache", b".parcel-cache", b".turbo"}
_CACHES |= {b".hypothesis", b".gradle", b".next", b".nuxt", b".svelte-kit", b".DS_Store"}
_DEPENDENCIES = {b"node_modules", b"bower_components", b"Pods", b".tox", b".nox", b".pixi", b".eggs"}
_DEPENDENCIES |= {b"site-packages", b".venv"}
_BUILDS = {b"build", b"dist", b"target", b"_build"}
MARKERS = (b"pyvenv.cfg", b"conda-meta", b"CACHEDIR.TAG")
"""A folder that holds one of these is a dependency or a cache."""


def is_cache(path: bytes) -> bool:
    """Return whether a path is a cache that tools make again unasked, so that its loss needs no warning."""
    return os.path.basename(path) in _CACHES or path.endswith((b".pyc", b".egg-info"))


def is_dependency_or_cache(path: bytes) -> bool:
    if is_cache(path) or os.path.basename(path) in _DEPENDENCIES:
        return True
    return any(os.path.lexists(os.path.join(path, marker)) for marker in MARKERS)


def is_build(folder: bytes) -> bool:
    """Whether a folder that an ignore rule names holds a build. Deeper down, these names may be data's."""
    return os.path.basename(folder) in _BUILDS
