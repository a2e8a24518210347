"""Tells the user when this machine has a GPU or instructions that the packaged llama.cpp cannot use."""

from pathlib import Path

_WHEELS = "https://xorbitsai.github.io/xllamacpp/whl"
_GPUS = (("dev/nvidia0", "an NVIDIA", "cu128"), ("dev/kfd", "an AMD", "vulkan"))
_INSTRUCTIONS = {"avx512_vnni": "AVX512_VNNI", "avx_vnni": "VNNI", "asimddp": "DOTPROD"}
"""Those that multiply bytes, by Linux's name and by llama.cpp's."""


def advice(build: str, root: Path) -> str:
    """Return what to install, or "". `build` is llama.cpp's list of what it was built for."""
    for device, maker, wheel in _GPUS:
        if (root / device).exists():
            return (
                f"This machine has {maker} GPU, which Whorl's llama.cpp cannot use. Put a `llama-server` "
                f"that can on PATH, or install xllamacpp from {_WHEELS}/{wheel} in Whorl's environment."
            )
    description = root / "proc/cpuinfo"
    flags = description.read_text().split() if description.exists() else []
    if any(flag in flags and name not in build for flag, name in _INSTRUCTIONS.items()):
        return (
            "Whorl's llama.cpp does not use this CPU's fastest instructions. To speed it up, put "
            "`llama-server` on PATH, for example with `brew install llama.cpp`."
        )
    return ""
