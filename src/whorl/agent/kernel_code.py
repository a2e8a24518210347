"""Collecting the code that features declare for their kernels."""

from collections.abc import Iterable

from whorl.agent.state import AnyFeature
from whorl.kernel.frames import KernelCode


def declared_by(features: Iterable[AnyFeature | type[AnyFeature]]) -> KernelCode:
    """Return the `kernel_code` of all these features together."""
    code: dict[str, tuple[str, ...]] = {}
    for feature in features:
        for module, names in feature.kernel_code.items():
            code[module] = code.get(module, ()) + names
    return code
