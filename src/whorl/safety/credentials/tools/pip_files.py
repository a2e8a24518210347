"""The user's `pip.conf` files, which count as credential stores only while they hold a password."""

import os
from collections.abc import Mapping
from pathlib import Path

from whorl.core.secrets import values
from whorl.core.secrets.named_files import read_small
from whorl.core.text import decode


def of_user(env: Mapping[str, str]) -> list[str]:
    """Return the files in the order in which pip reads them."""
    home, chosen = env.get("HOME", ""), env.get("PIP_CONFIG_FILE", "")
    if os.path.isabs(chosen) and os.path.exists(chosen):
        return [chosen]
    config_home = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
    folders = (f"{home}/.pip", f"{config_home}/pip", f"{home}/Library/Application Support/pip")
    return [f"{folder}/pip.conf" for folder in folders]


def to_hide(env: Mapping[str, str], project: Path) -> list[str]:
    """Return those that hold a password. One in the project is the project's own file, and stays."""
    paths = [path for path in of_user(env) if not Path(path).is_relative_to(project)]
    return [path for path in paths if values.holds_a_password(decode(read_small(path)))]
