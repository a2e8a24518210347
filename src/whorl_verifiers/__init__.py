"""The harness `whorl-verifiers`. verifiers looks for a plugin only among top-level packages."""

import importlib.util

if not importlib.util.find_spec("verifiers"):
    raise ImportError("This needs verifiers. Repeat Whorl's install with [verifiers] among its extras.")

from whorl.lab.verifiers.harness import Whorl

__all__ = ["Whorl"]
