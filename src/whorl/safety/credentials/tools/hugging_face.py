"""Hugging Face: the token that `hf auth login` saves."""

import re

from whorl.safety.credentials import scopes
from whorl.safety.credentials.credential import STAND_IN, Login, Origin, path_of
from whorl.safety.credentials.survey import Survey

_REPOSITORY = r"(?:/[^/?]+){1,2}"
_API = r"/api/(?:models|datasets|spaces)"
_LISTINGS = r"(?:revision|tree|refs|commits|parquet|auth-check|xet-read-token)"


def find(survey: Survey) -> None:
    env = survey.env
    cache = env.get("XDG_CACHE_HOME") or f"{survey.home}/.cache"
    folder = env.get("HF_HOME") or f"{cache}/huggingface"
    store = env.get("HF_TOKEN_PATH") or f"{folder}/token"
    token = survey.read_store(store).strip()
    endpoint = env.get("HF_ENDPOINT") or "https://huggingface.co"
    if token and Origin.of(endpoint):
        survey.add(endpoint, _downloads(re.escape(path_of(endpoint))), Login.token(token), store)
        survey.variables["HF_TOKEN_PATH"] = survey.give_file("hugging-face-token", STAND_IN)


def _downloads(base: str) -> str:
    """Not every GET is listed, since some of them hand out tokens that can write."""
    return scopes.any_of(
        rf"{scopes.READ}{base}(?!/api/)(?:/datasets|/spaces)?{_REPOSITORY}/(?:resolve|raw)/.*",
        rf"{scopes.READ}{base}/api/(?:resolve-cache/.*|whoami-v2)",
        rf"{scopes.READ}(?![^?]*/(?:xet-write-token|jwt|secrets)\b){base}{_API}"
        rf"(?:{_REPOSITORY}(?:/{_LISTINGS}(?:/[^?]*)?)?)?{scopes.QUERY}",
        rf"POST {base}{_API}{_REPOSITORY}/paths-info/[^/?]+",
    )
