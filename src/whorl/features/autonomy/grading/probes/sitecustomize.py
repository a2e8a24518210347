"""Loads Whorl's probe into a gate's Python, and then the `sitecustomize` that this one hides.

Any Python may read this, so it has no annotations and no functions.
"""

import os
import sys

_OLDEST_PROBED = (3, 7)

if sys.version_info >= _OLDEST_PROBED:
    __import__("whorl_probe").install()
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError:
    sys.modules["sitecustomize"] = _this
