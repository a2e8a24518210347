"""Telling the ignored folders that a tool can make again from those that may hold a user's own data."""

import os

_CACHES = {b"__pycache__", b".pytest_cache", b".mypy_cache", b".ruff_cache", b".parcel-cache", b".turbo"}
_DEPENDENCIES = {b"node_modules", b"bower_components", b"Pods", b".tox", b".nox", b".pixi", b".eggs"}
_BUILDS = {b"build", b"dist", b"target", b"_build", b".gradle", b".next", b".nuxt", b".svelte-kit"}
_MARKERS = (b"pyvenv.cfg", b"conda-meta", b"CACHEDIR.TAG")


def is_cache(folder: bytes) -> bool:
    """Whether tools make it again unasked, so that its loss is not worth a word."""
    return os.path.basename(folder) in _CACHES


def is_rebuildable(folder: bytes) -> bool:
    """Whether this ignored folder holds dependencies, a build or a cache."""
    name = os.path.basename(folder)
    if is_cache(name) or name in _DEPENDENCIES or name in _BUILDS or name.endswith(b".egg-info"):
        return True
    return any(os.path.lexists(os.path.join(folder, marker)) for marker in _MARKERS)
