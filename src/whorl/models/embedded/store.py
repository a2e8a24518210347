"""Turns a reference into a GGUF file on disk, downloading and converting only what is missing."""

import fcntl
import hashlib
import os
from pathlib import Path

from whorl.core.errors import WhorlError
from whorl.core.events import Emit, Status
from whorl.models.embedded import folder, hub
from whorl.models.embedded.reference import CONNECT, DEFAULT, DEFAULT_REPO, FALLBACK_REPO, locate, split_hub

# Raise this when the converter's output changes, so that older files are not reused.
_CONVERSION = 1


class Store:
    def __init__(self, cache: Path, emit: Emit) -> None:
        self._cache = cache
        self._emit = emit

    def obtain(self, reference: str) -> tuple[str, Path]:
        """The name of the model that the reference stands for, and its file."""
        if reference == DEFAULT:
            name, gguf = self._default()
            notice = f"Using {name}, a small model that runs on this machine and often makes mistakes."
            self._emit(Status(f"{notice} For a strong one, {CONNECT}."))
            return name, gguf
        if os.path.isabs(reference):
            return reference, self._from_path(Path(reference))
        return reference, self._on_disk(reference) or self._download(reference)

    def _default(self) -> tuple[str, Path]:
        if gguf := self._on_disk(DEFAULT_REPO):
            return DEFAULT_REPO, gguf
        # Without this record, whoever once tried the fallback by name would never be given the default.
        refused = self._cache / "default-refused"
        if refused.exists() and (gguf := self._on_disk(FALLBACK_REPO)):
            self._emit(
                Status(f"The hub once refused {DEFAULT_REPO}, so Whorl falls back to {FALLBACK_REPO}.")
            )
            return FALLBACK_REPO, gguf
        try:
            return DEFAULT_REPO, self._download(DEFAULT_REPO)
        except hub.Refused as error:
            self._emit(Status(f"{error.summary}, so Whorl falls back to {FALLBACK_REPO}."))
            refused.touch()
            return FALLBACK_REPO, self._on_disk(FALLBACK_REPO) or self._download(FALLBACK_REPO)
        except hub.Unreachable:
            if not (gguf := self._on_disk(FALLBACK_REPO)):
                raise
            self._emit(Status(f"The hub is out of reach, so Whorl falls back to {FALLBACK_REPO}."))
            return FALLBACK_REPO, gguf

    def _from_path(self, path: Path) -> Path:
        if (found := locate(path)).is_file():
            return found
        files = sorted(file for file in path.iterdir() if file.suffix in {".json", ".jinja", ".safetensors"})
        versions = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return self._convert(path, str(path), self._converted(path.name, repr(versions)))

    def _on_disk(self, reference: str) -> Path | None:
        repo, file = split_hub(reference)
        if file is None and (converted := self._converted(repo, repo)).exists():
            return converted
        for snapshot in hub.snapshots(repo):
            parts = folder.parts_of(file) if file else folder.choose_gguf(folder.list_folder(snapshot))
            if parts and all((snapshot / part).is_file() for part in parts):
                return snapshot / parts[0]
        for snapshot in hub.snapshots(repo) if file is None else ():
            names = folder.list_folder(snapshot)
            if folder.choose_safetensors(names) and {folder.TOKENIZER, "tokenizer_config.json"} <= set(names):
                folder.require_convertible(snapshot / folder.CONFIG, names, repo)
                return self._convert(snapshot, repo, self._converted(repo, repo))
        return None

    def _download(self, reference: str) -> Path:
        repo, file = split_hub(reference)
        path = hub.download(repo, file, self._emit)
        return self._convert(path, repo, self._converted(repo, repo)) if path.is_dir() else path

    def _converted(self, name: str, identity: str) -> Path:
        digest = hashlib.sha256(f"{_CONVERSION} {identity}".encode()).hexdigest()[:12]
        return self._cache / f"{name.rpartition('/')[2]}-{digest}-Q8_0.gguf"

    def _convert(self, checkpoint: Path, name: str, target: Path) -> Path:
        if target.exists():
            return target
        from whorl.models.embedded.convert import convert  # numpy and gguf would slow every other start.

        # The lock dies with its holder, and the next holder overwrites whatever partial file that one left.
        partial = target.with_suffix(".partial")
        with target.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                if not target.exists():
                    convert(checkpoint, partial, name, self._emit)
                    with partial.open("rb+") as written:
                        os.fsync(written.fileno())
                    partial.replace(target)
            except OSError as error:
                raise WhorlError(
                    f"Cannot convert {name}: {error}. Check for room in {self._cache}."
                ) from None
            finally:
                partial.unlink(missing_ok=True)
        return target
