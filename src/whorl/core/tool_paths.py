"""Where the user's other tools keep their files, unless a variable moves them."""

from collections.abc import Mapping

_USUAL = {
    "XDG_CONFIG_HOME": ("HOME", ".config"),
    "XDG_CACHE_HOME": ("HOME", ".cache"),
    "XDG_DATA_HOME": ("HOME", ".local/share"),
    "CARGO_HOME": ("HOME", ".cargo"),
    "GOPATH": ("HOME", "go"),
    "GRADLE_USER_HOME": ("HOME", ".gradle"),
    "HF_HOME": ("XDG_CACHE_HOME", "huggingface"),
    "HF_DATASETS_CACHE": ("HF_HOME", "datasets"),
    "HF_HUB_CACHE": ("HF_HOME", "hub"),
    "HF_TOKEN_PATH": ("HF_HOME", "token"),
    "JUPYTER_DATA_DIR": ("XDG_DATA_HOME", "jupyter"),
    "MPLCONFIGDIR": ("HOME", ".matplotlib"),
    "NETRC": ("HOME", ".netrc"),
    "NUGET_PACKAGES": ("HOME", ".nuget/packages"),
    "PYENV_ROOT": ("HOME", ".pyenv"),
    "TORCH_HOME": ("XDG_CACHE_HOME", "torch"),
    "UV_CACHE_DIR": ("XDG_CACHE_HOME", "uv"),
    "UV_CONFIG_FILE": ("XDG_CONFIG_HOME", "uv/uv.toml"),
    "UV_CREDENTIALS_DIR": ("XDG_DATA_HOME", "uv/credentials"),
}
"""For each variable, the folder and the name that a tool uses when it is not set."""


def tool_path(env: Mapping[str, str], variable: str) -> str:
    """Return the path in one of the `_USUAL` variables or in `HOME`, or else its usual value."""
    if env.get(variable) or variable == "HOME":
        return env.get(variable, "")
    folder, name = _USUAL[variable]
    return f"{tool_path(env, folder)}/{name}"


def config_folders(env: Mapping[str, str]) -> list[str]:
    """Return the folders in which tools keep their settings: on Linux, and then on macOS."""
    return [tool_path(env, "XDG_CONFIG_HOME"), f"{env.get('HOME', '')}/Library/Application Support"]
