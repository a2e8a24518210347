"""Loads Whorl's probe into a gate's Python, and then the `sitecustomize` that this one hides."""

import os
import sys


def _load() -> None:
    __import__("whorl_probe").install()
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = this
        if error.name != "sitecustomize":
            raise


_load()
