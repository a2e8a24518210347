"""Turns a reference into a GGUF file on disk, downloading and converting only what is missing."""

import fcntl
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from whorl.core.errors import WhorlError
from whorl.core.events import Emit, Status
from whorl.models.embedded import folder, hub
from whorl.models.embedded.reference import CONNECT, DEFAULT, DEFAULT_REPO, FALLBACK_REPOS, locate, split_hub

# Raise this when the converter's output changes, so that older files are not reused.
_CONVERSION = 1


@dataclass
class Store:
    """The models on this machine: in the hub's cache, or converted into Whorl's."""

    _cache: Path
    _emit: Emit

    def obtain(self, reference: str) -> tuple[str, Path]:
        """Return the name of the model that a reference stands for, and its GGUF file."""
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
        if refused.exists() and self._fallback_on_disk():
            reason = f"The hub once refused {DEFAULT_REPO}"
        else:
            try:
                return DEFAULT_REPO, self._download(DEFAULT_REPO)
            except hub.Refused as error:
                refused.touch()
                reason = error.summary
            except hub.Unreachable:
                if not self._fallback_on_disk():
                    raise
                reason = "The hub is out of reach"
        best = FALLBACK_REPOS[0]
        repo = self._fallback_on_disk() or best
        advice = "" if repo == best else f" For a better one, run with --model local/{best} once."
        self._emit(Status(f"{reason}, so Whorl falls back to {repo}.{advice}"))
        return self.obtain(repo)

    def _fallback_on_disk(self) -> str | None:
        return next(filter(self._on_disk, FALLBACK_REPOS), None)

    def _from_path(self, path: Path) -> Path:
        found = locate(path)
        if found.is_file():
            return found
        files = sorted(file for file in path.iterdir() if file.suffix in {".json", ".jinja", ".safetensors"})
        versions = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return self._convert(path, str(path), self._converted(path.name, repr(versions)))

    def _on_disk(self, reference: str) -> Path | None:
        repo, file = split_hub(reference)
        converted = self._converted(repo, repo)
        if file is None and converted.exists():
            return converted
        for snapshot in hub.snapshots(repo):
            parts = folder.parts_of(file) if file else folder.choose_gguf(folder.list_folder(snapshot))
            if parts and all((snapshot / part).is_file() for part in parts):
                return snapshot / parts[0]
        for snapshot in hub.snapshots(repo) if file is None else ():
            names = folder.list_folder(snapshot)
            if folder.choose_safetensors(names) and {folder.TOKENIZER, "tokenizer_config.json"} <= set(names):
                folder.require_convertible(snapshot / folder.CONFIG, names, repo)
                return self._convert(snapshot, repo, converted)
        return None

    def _download(self, reference: str) -> Path:
        repo, file = split_hub(reference)
        path = hub.download(repo, file, self._emit)
        return self._convert(path, repo, self._converted(repo, repo)) if path.is_dir() else path

    def _converted(self, name: str, identity: str) -> Path:
        digest = hashlib.sha256(f"{_CONVERSION} {identity}".encode()).hexdigest()[:12]
        usual = self._cache / f"{name.rpartition('/')[2]}-{digest}.gguf"
        # The name of a file that is already there may end in its quantisation.
        return next(self._cache.glob(f"*-{digest}*.gguf"), usual)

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
                advice = f"Check for room in {self._cache}."
                raise WhorlError(f"Cannot convert {name}: {error}. {advice}") from None
            finally:
                partial.unlink(missing_ok=True)
        return target
