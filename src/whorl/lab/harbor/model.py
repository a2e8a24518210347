"""Describing one of the user's models, with its key, for the Whorl in a task's environment."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.lab.guest.model import provider_for
from whorl.models.naming import split_thinking
from whorl.server.host.host import Host


async def find_model(name: str | None, env: Mapping[str, str]) -> tuple[str, bytes, dict[str, str]]:
    """Return a model's full name, a models.json with no key in it, and the variables that this names."""
    name, level = split_thinking(name or "")
    host = Host(Home.locate(env))
    try:
        models = host.catalog(env)
        name = await models.choose(name or None, None, Path.cwd())
        if models.is_embedded(name.partition("/")[0]):
            raise UsageError("The embedded model cannot run in a task's environment. Give Harbor a --model.")
        model = await models.open(name, lambda _: None)
        spec = model.spec
        access = await model.access()
    finally:
        await host.close()
    if access.cloud and (access.cloud.credentials or spec.provider not in ("foundry", "azure")):
        fix = "Describe a gateway to it in models.json, or give Harbor another --model."
        raise UsageError(f"The sign-in to {spec.provider} cannot follow into a task's environment. {fix}")
    variables = {f"WHORL_MODEL_HEADER_{n}": value for n, value in enumerate(access.headers.values())}
    provider = provider_for(spec) | {
        "headers": {header: f"${{{key}}}" for header, key in zip(access.headers, variables, strict=True)},
        "compat": spec.compat | ({"authHeader": True} if access.is_bearer else {}),
    }
    if access.key:
        provider["apiKey"] = "WHORL_MODEL_KEY"
        variables["WHORL_MODEL_KEY"] = access.key
    config = msgspec.json.encode({"providers": {spec.provider: provider}})
    return f"{name}:{level}" if level else name, config, variables
