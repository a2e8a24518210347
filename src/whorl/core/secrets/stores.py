"""Where programs keep their users' credentials."""

import contextlib
import os
import pwd
from collections.abc import Mapping
from pathlib import Path

from whorl.core.secrets import values
from whorl.core.secrets.named_files import read_small
from whorl.core.text import decode
from whorl.core.tool_paths import config_folders

_IN_HOME = (
    # Signing in to other machines, and to git hosts
    *(".ssh", ".gnupg", ".netrc", "_netrc", ".authinfo", ".git-credentials", ".git-credential-cache"),
    *(".password-store", ".subversion/auth", "Library/Keychains"),
    # Clouds
    *(".aws", ".azure", ".kube", ".oci", ".boto", ".s3cfg", ".vault-token", ".databrickscfg"),
    *(".terraformrc", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".fly/config.yml"),
    *(".docker/config.json", ".dockercfg", ".wrangler/config", ".sentryclirc"),
    # Package registries
    *(".npmrc", ".yarnrc.yml", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml"),
    *(".gem/credentials", ".composer/auth.json", ".m2/settings-security.xml", ".ivy2/.credentials"),
    *(".sbt/.credentials", ".pub-cache/credentials.json", "Library/Application Support/pypoetry/auth.toml"),
    # Databases
    *(".pgpass", ".pg_service.conf", ".my.cnf", ".mylogin.cnf", ".snowflake/connections.toml"),
    # Models and other agents
    *(".huggingface/token", ".kaggle/kaggle.json", ".modal.toml", ".whorl", ".prime", ".pi/agent/auth.json"),
    *(".codex/auth.json", ".claude/.credentials.json", ".gemini/oauth_creds.json"),
)
_IN_XDG_FOLDERS = {
    ("XDG_CONFIG_HOME", ".config"): (
        *("git/credentials", "gh", "hub", "glab-cli", "github-copilot", "gcloud", "doctl", "hcloud", "op"),
        *("rclone/rclone.conf", "containers/auth.json", "helm/registry/config.json", "sops/age"),
        *("pypoetry/auth.toml", "composer/auth.json", "stripe/config.toml", "netlify/config.json"),
        *(".wrangler/config", "configstore/firebase-tools.json", "kaggle/kaggle.json"),
    ),
    ("XDG_CACHE_HOME", ".cache"): ("huggingface/token", "huggingface/stored_tokens", "git/credential"),
    ("XDG_DATA_HOME", ".local/share"): (
        *("keyrings", "python_keyring", "uv/credentials", "gem/credentials", "opencode/auth.json"),
        "com.vercel.cli/auth.json",
    ),
}
_NAMED_BY_VARIABLES = (
    *("NETRC", "NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "PGPASSFILE", "PGSERVICEFILE", "GNUPGHOME"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_CONFIG_DIR"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG", "KUBECONFIG", "GH_CONFIG_DIR", "GLAB_CONFIG_DIR"),
    *("HF_TOKEN_PATH", "REGISTRY_AUTH_FILE", "RCLONE_CONFIG", "TF_CLI_CONFIG_FILE", "PASSWORD_STORE_DIR"),
    *("SOPS_AGE_KEY_FILE", "UV_CREDENTIALS_DIR", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    *("AZURE_CLIENT_CERTIFICATE_PATH", "AZURE_FEDERATED_TOKEN_FILE"),
)
_IN_FOLDERS_NAMED_BY_VARIABLES = {
    "DOCKER_CONFIG": ("config.json",),
    "HF_HOME": ("token", "stored_tokens"),
    "CARGO_HOME": ("credentials", "credentials.toml"),
    "COMPOSER_HOME": ("auth.json",),
    "KAGGLE_CONFIG_DIR": ("kaggle.json",),
    "CODEX_HOME": ("auth.json",),
    "CLAUDE_CONFIG_DIR": (".credentials.json",),
    "XDG_RUNTIME_DIR": ("containers/auth.json",),
}


def homes(env: Mapping[str, str]) -> list[str]:
    """Return the user's home directories, `$HOME` first. Some programs, such as ssh, go by the account's."""
    found = [env.get("HOME", "")]
    with contextlib.suppress(KeyError):
        found.append(pwd.getpwuid(os.geteuid()).pw_dir)
    return [home for home in dict.fromkeys(found) if os.path.isabs(home) and os.path.isdir(home)]


def paths(env: Mapping[str, str]) -> list[str]:
    """Return the absolute path of every credential store, file or folder, whether it exists or not.

    A variable that moves a store adds to the list, since the usual place may hold credentials too.
    """
    user_homes = homes(env)
    found = [f"{home}/{name}" for home in user_homes for name in _IN_HOME]
    for (variable, default), names in _IN_XDG_FOLDERS.items():
        folders = [f"{home}/{default}" for home in user_homes] + _named_by(variable, env)
        found += [f"{folder}/{name}" for folder in folders for name in names]
    for variable in _NAMED_BY_VARIABLES:
        found += _named_by(variable, env)
    for variable, names in _IN_FOLDERS_NAMED_BY_VARIABLES.items():
        found += [f"{folder}/{name}" for folder in _named_by(variable, env) for name in names]
    # A variable may name a whole home, or /dev/null to turn a store off.
    not_stores = {"/", os.devnull, *map(os.path.normpath, user_homes)}
    return [path for path in dict.fromkeys(map(os.path.normpath, found)) if path not in not_stores]


def pip_files(env: Mapping[str, str]) -> list[str]:
    """Return the user's `pip.conf` files, in the order in which pip reads them."""
    chosen = env.get("PIP_CONFIG_FILE", "")
    if os.path.isabs(chosen) and os.path.exists(chosen):
        return [chosen]
    oldest = f"{env.get('HOME', '')}/.pip/pip.conf"
    return [oldest, *(f"{folder}/pip/pip.conf" for folder in config_folders(env))]


def pip_files_to_hide(env: Mapping[str, str], project: Path) -> list[str]:
    """Return those that hold a password, and so are stores. One in the project is its own, and stays."""
    paths = [path for path in pip_files(env) if not Path(path).is_relative_to(project)]
    return [path for path in paths if values.holds_a_password(decode(read_small(path)))]


def _named_by(variable: str, env: Mapping[str, str]) -> list[str]:
    """Return the absolute paths in a variable. Some, such as KUBECONFIG, hold several."""
    named = []
    for path in env.get(variable, "").split(os.pathsep):
        if path.startswith("~/"):
            path = env.get("HOME", "~") + path[1:]
        if os.path.isabs(path):
            named.append(path)
    return named
