"""Downloads one model from the Hugging Face hub into the hub's standard cache."""

import io
from pathlib import Path
from typing import Any

import huggingface_hub  # it loads its client on first use, which a model that is on disk never comes to
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled
from tqdm import tqdm  # type: ignore[import-untyped]

from whorl.core.errors import WhorlError, suggest
from whorl.core.events import Emit, Progress, Status
from whorl.models.embedded import folder
from whorl.models.embedded.reference import CONNECT

_SMALL_FILES = (folder.TOKENIZER, "tokenizer_config.json", "generation_config.json", "chat_template.jinja")


class Refused(WhorlError):
    def __init__(self, repo: str, status: int) -> None:
        self.summary = f"The hub refused {repo} (HTTP {status})"
        super().__init__(f"{self.summary}. Check its name; if it is private or gated, set HF_TOKEN.")


class Unreachable(WhorlError):
    def __init__(self, repo: str, cause: BaseException) -> None:
        reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
        super().__init__(
            f"Cannot download {repo}: {reason}. Check the connection and try again, or {CONNECT}."
        )


def snapshots(repo: str) -> list[Path]:
    """List a repo's cached revisions, newest first. Each holds only the files that were asked for."""
    root = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
    return sorted(root.glob("*"), key=lambda path: path.stat().st_mtime, reverse=True)


def download(repo: str, file: str | None, emit: Emit, if_gguf: WhorlError | None = None) -> Path:
    """Return the downloaded GGUF file or, if the repo has none, the folder of a checkpoint to convert."""
    try:
        return _download(repo, file, emit, if_gguf)
    except Exception as error:
        # The client reports a failed look-up of a file as a cache miss, caused by the real error.
        cause = (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code in {401, 403, 404, 410, 451}:
            raise Refused(repo, cause.response.status_code) from None
        # Which HTTP library the client uses depends on its version, so that library cannot be imported.
        if isinstance(cause, HfHubHTTPError | OfflineModeIsEnabled) or "http" in type(cause).__module__:
            raise Unreachable(repo, cause) from None
        if isinstance(cause, OSError):
            where = constants.HF_HUB_CACHE
            raise WhorlError(f"Cannot download {repo} into {where}: {cause}. HF_HOME moves it.") from None
        raise


def _download(repo: str, file: str | None, emit: Emit, if_gguf: WhorlError | None) -> Path:
    listing = huggingface_hub.model_info(repo, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT, files_metadata=True)
    sizes = {sibling.rfilename: sibling.size for sibling in listing.siblings or ()}
    names = list(sizes)
    parts = folder.parts_of(file) if file else folder.choose_gguf(names)
    if missing := [part for part in parts if part not in names]:
        hint = suggest(missing[0], filter(folder.is_gguf, names))
        hint = hint or f" Write local/{repo} to let Whorl choose."
        raise WhorlError(f"{repo} has no file {missing[0]}.{hint}")
    if parts and if_gguf:
        raise if_gguf
    if parts:
        return _fetch_weights(repo, parts, sizes, emit)
    parts = folder.choose_safetensors(names)
    if not parts:
        raise WhorlError(f"{repo} holds no GGUF or safetensors model. Use a GGUF build of it instead.")
    folder.require_convertible(Path(huggingface_hub.hf_hub_download(repo, folder.CONFIG)), names, repo)
    # The weights come last, so that a snapshot which has them is complete.
    for name in _SMALL_FILES:
        if name in names:
            huggingface_hub.hf_hub_download(repo, name)
    return _fetch_weights(repo, parts, sizes, emit).parent


def _fetch_weights(repo: str, parts: list[str], sizes: dict[str, int | None], emit: Emit) -> Path:
    if total := sum(sizes[part] or 0 for part in parts):
        emit(Status(f"{repo} is a download of {tqdm.format_sizeof(total, 'B')}."))
    paths = []
    for number, part in enumerate(parts, 1):
        label = f"Downloading {repo}" + (f" ({number} of {len(parts)})" if len(parts) > 1 else "")
        paths.append(Path(huggingface_hub.hf_hub_download(repo, part, tqdm_class=_reporter(label, emit))))
        size = paths[-1].stat().st_size
        emit(Progress(label, size, size))
    return paths[0]


def _reporter(label: str, emit: Emit) -> Any:
    """A progress bar class, which is the client's only hook, that emits events instead of drawing."""

    class Reporter(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(**options | {"disable": False, "file": io.StringIO()})

        def display(self, *_: Any, **__: Any) -> None:
            if self.total and self.n < self.total:
                emit(Progress(label, int(self.n), int(self.total)))

        # Having these two tells the client not to open a second bar for bytes on the wire.
        def update_transfer(self, *_: Any, **__: Any) -> None:
            pass

        set_transfer_postfix_str = update_transfer

    return Reporter
