"""Reading the variables with which Claude Code and the clouds' SDKs name a region, a project and a model."""

import re
from collections.abc import Iterable, Mapping

from whorl.core.errors import UsageError

_AWS_REGION = ("AWS_REGION", "AWS_DEFAULT_REGION")
_GOOGLE_PROJECT = ("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT")
_REGION_OF_MODEL = "VERTEX_REGION_"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]*")
_PROJECT = re.compile(r"[A-Za-z0-9][A-Za-z0-9.:-]*")  # an old project's id starts with its domain


def first_set(variables: Iterable[str], env: Mapping[str, str]) -> str | None:
    return next((name for name in variables if env.get(name, "").strip()), None)


def is_on(variable: str | None, env: Mapping[str, str]) -> bool:
    return env.get(variable or "", "").strip().lower() in ("1", "true", "yes", "on")


def aws_region(env: Mapping[str, str]) -> str:
    return _name_in(_AWS_REGION, env)


def vertex_region(env: Mapping[str, str], model_id: str) -> str:
    """Return a model's region. Claude Code's variables come first for Claude, and Google's for the rest."""
    own = [name for name in env if name.startswith(_REGION_OF_MODEL) and _is_for(name, model_id)]
    usual = ["CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"]
    return _name_in(own + usual if "claude" in model_id else usual[::-1], env) or "global"


def vertex_project(env: Mapping[str, str], model_id: str) -> str:
    usual = ["ANTHROPIC_VERTEX_PROJECT_ID"]
    order = [*usual, *_GOOGLE_PROJECT] if "claude" in model_id else [*_GOOGLE_PROJECT, *usual]
    return _name_in(order, env, _PROJECT)


def vertex_host(region: str) -> str:
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return "aiplatform.googleapis.com" if region == "global" else f"{region}-aiplatform.googleapis.com"


def foundry_resource(env: Mapping[str, str]) -> str:
    return _name_in(["ANTHROPIC_FOUNDRY_RESOURCE"], env)


def nearby(model_id: str, env: Mapping[str, str]) -> str:
    """Return a global Bedrock model's id for the US or the EU, if the region is there, so that data stays."""
    region = env.get(first_set(_AWS_REGION, env) or "", "").strip()
    area = re.match(r"(us-gov|us|eu)-", region)
    return re.sub(r"^global(?=\.)", area[1], model_id) if area else model_id


def claude_code_model(env: Mapping[str, str], opus: str) -> str:
    """Return the model that Claude Code's variables name. `opus` is the cloud's id for the usual model."""
    named = env.get("ANTHROPIC_MODEL", "").strip().removesuffix("[1m]")
    family = "opus" if named in ("", "default", "opusplan") else named
    if family not in ("opus", "sonnet", "haiku"):
        return named
    pinned = env.get(f"ANTHROPIC_DEFAULT_{family.upper()}_MODEL", "").strip().removesuffix("[1m]")
    return pinned or opus.replace("opus", family)


def custom_headers(env: Mapping[str, str]) -> dict[str, str]:
    """Return the headers in ANTHROPIC_CUSTOM_HEADERS, which has one `Name: value` to a line."""
    lines = (line.partition(":") for line in env.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines())
    return {name.strip(): value.strip() for name, colon, value in lines if colon}


def _is_for(variable: str, model_id: str) -> bool:
    """Compare words, since both VERTEX_REGION_CLAUDE_4_5_SONNET and ..._CLAUDE_HAIKU_4_5 are in use."""

    def words(name: str) -> tuple[list[str], list[str]]:
        return re.findall(r"[a-z]{3,}", name), re.findall(r"(?<=[-_])[1-9]\d?(?![^-_@])", name)

    return words(variable.removeprefix(_REGION_OF_MODEL).lower()) == words(model_id)


def _name_in(variables: Iterable[str], env: Mapping[str, str], shape: re.Pattern[str] = _NAME) -> str:
    """Return the first value that is set, or "". It goes into an address, so it must be plain."""
    variable = first_set(variables, env)
    value = env[variable].strip() if variable else ""
    if value and not shape.fullmatch(value):
        raise UsageError(f"{variable} must be a plain name, of letters, digits and hyphens.")
    return value
