"""Hugging Face: the token that `hf auth login` saves."""

import re

from whorl.core.tool_paths import tool_path
from whorl.safety.credentials import scopes
from whorl.safety.credentials.credential import STAND_IN, Login, Origin, path_of
from whorl.safety.credentials.scan import ConfigScan

_REPOSITORY = r"(?:/[^/?]+){1,2}"
_API = r"/api/(?:models|datasets|spaces)"
_LISTINGS = r"(?:revision|tree|refs|commits|parquet|auth-check|xet-read-token)"


def find(scan: ConfigScan) -> None:
    store = tool_path(scan.env, "HF_TOKEN_PATH")
    token = scan.read_store(store).strip()
    endpoint = scan.env.get("HF_ENDPOINT") or "https://huggingface.co"
    if token and Origin.of(endpoint):
        scan.add(endpoint, _downloads(re.escape(path_of(endpoint))), Login.token(token), store)
        scan.variables["HF_TOKEN_PATH"] = scan.give_file("hugging-face-token", STAND_IN)


def _downloads(base: str) -> str:
    """Match the requests that download. Not every GET does: some hand out tokens that can write."""
    return scopes.any_of(
        rf"{scopes.READ}{base}(?!/api/)(?:/datasets|/spaces)?{_REPOSITORY}/(?:resolve|raw)/.*",
        rf"{scopes.READ}{base}/api/(?:resolve-cache/.*|whoami-v2)",
        rf"{scopes.READ}(?![^?]*/(?:xet-write-token|jwt|secrets)\b){base}{_API}"
        rf"(?:{_REPOSITORY}(?:/{_LISTINGS}(?:/[^?]*)?)?)?{scopes.QUERY}",
        rf"POST {base}{_API}{_REPOSITORY}/paths-info/[^/?]+",
    )
