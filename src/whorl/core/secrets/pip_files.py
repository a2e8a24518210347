"""The user's `pip.conf` files, which count as credential stores only while they hold a password."""

import os
from collections.abc import Mapping
from pathlib import Path

from whorl.core.secrets import values
from whorl.core.secrets.named_files import read_small
from whorl.core.text import decode
from whorl.core.tool_paths import config_folders


def of_user(env: Mapping[str, str]) -> list[str]:
    """Return the files in the order in which pip reads them."""
    chosen = env.get("PIP_CONFIG_FILE", "")
    if os.path.isabs(chosen) and os.path.exists(chosen):
        return [chosen]
    oldest = f"{env.get('HOME', '')}/.pip/pip.conf"
    return [oldest, *(f"{folder}/pip/pip.conf" for folder in config_folders(env))]


def to_hide(env: Mapping[str, str], project: Path) -> list[str]:
    """Return those that hold a password. One in the project is the project's own file, and stays."""
    paths = [path for path in of_user(env) if not Path(path).is_relative_to(project)]
    return [path for path in paths if values.holds_a_password(decode(read_small(path)))]
