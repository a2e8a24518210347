"""The model that training starts from, which must be one whose result the embedded runtime can run."""

import asyncio
from pathlib import Path

from whorl.core.errors import UsageError
from whorl.lab.rollouts import progress
from whorl.lab.rollouts.runner import Lab
from whorl.models.embedded import folder, reference

_ADVICE = (
    "Give --model local/OWNER/REPO or local/PATH, with safetensors weights of the llama or smollm3 "
    "architecture and no GGUF file, such as local/HuggingFaceTB/SmolLM2-135M-Instruct."
)


def check_name(model: str, lab: Lab) -> None:
    """Refuse a model that cannot be trained, before anything is fetched or any key is looked for."""
    provider, _, name = model.partition("/")
    if not lab.host.catalog(lab.env).is_embedded(provider):
        raise UsageError(f"{model} is not a local model, so its weights cannot be trained. {_ADVICE}")
    if name in ("", reference.DEFAULT) or folder.is_gguf(name):
        raise _quantised(model)


async def weights(model: str) -> Path:
    """Return the folder of a model's safetensors, which are downloaded if need be."""
    name = model.removeprefix("local/")
    found = reference.locate(Path(name)) if name.startswith("/") else await asyncio.to_thread(_fetch, name)
    if not (found and found.is_dir()):
        raise _quantised(model)
    return found


async def check_runs(model: str, lab: Lab) -> None:
    """Refuse a model that would not run in fenced-code mode. The trained one differs only in its weights."""
    endpoint = await lab.host.local.endpoint(model.removeprefix("local/"), lab.env, lambda _: None)
    if endpoint.native_tools or endpoint.reasons:
        raise UsageError(
            f"{model} makes native tool calls or always thinks, and only fenced-code mode can be trained. "
            "Copy the model's folder, give the copy a template with no tools and no <think>, and train that."
        )


def _fetch(repo: str) -> Path | None:
    from whorl.models.embedded import hub

    listings = {snapshot: folder.list_folder(snapshot) for snapshot in hub.snapshots(repo)}
    if any(map(folder.choose_gguf, listings.values())):
        return None
    for snapshot, names in listings.items():
        if folder.choose_safetensors(names) and {folder.TOKENIZER, "tokenizer_config.json"} <= set(names):
            return snapshot
    return hub.download(repo, None, progress.loading(), if_gguf=_quantised(f"local/{repo}"))


def _quantised(model: str) -> UsageError:
    return UsageError(f"{model} runs from a GGUF file, which cannot be trained. {_ADVICE}")
