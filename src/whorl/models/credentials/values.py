"""Resolving a key or header as the user wrote it: as itself, a variable's value or a command's output."""

import asyncio
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from whorl.core.errors import MissingKey, UsageError
from whorl.core.text import encodable
from whorl.models.credentials import command

_NAME = r"[A-Za-z_]\w*"
_BRACED = re.compile(rf"\$\{{({_NAME})\}}|(?<!\S)\$({_NAME})$", re.ASCII)
# Placeholders such as EMPTY or ollama are keys. Nobody issues a key that looks like one of these.
_LIKE_A_VARIABLE = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|[A-Z]+(KEY|TOKEN|SECRET)")


@dataclass(repr=False)
class Values:
    """Resolves written values, and adds every secret that it meets to the set that it was given."""

    _env: Mapping[str, str]
    _cwd: Path
    _secrets: set[str]
    _outputs: dict[str, str] = field(default_factory=dict)
    _running: dict[str, asyncio.Lock] = field(default_factory=dict)

    def variables(self, written: str) -> list[str]:
        written = written.strip()
        if written.startswith("!"):
            return []
        if written in self._env or _LIKE_A_VARIABLE.fullmatch(written):
            return [written]
        return [match[1] or match[2] for match in _BRACED.finditer(written)]

    def note(self, written: str) -> None:
        """Record the secrets that a value stands for, as far as that needs no command."""
        if variables := self.variables(written):
            for name in variables:
                self.keep_secret(self._env.get(name, ""))
        elif not written.lstrip().startswith("!"):
            self.keep_secret(written)

    def keep_secret(self, value: str) -> None:
        """Record a secret, both with its scheme, as in `Bearer KEY`, and without."""
        self._secrets.update(filter(None, map(encodable, (value.strip(), *value.split()[-1:]))))

    def missing_variable(self, written: str) -> str | None:
        return next((name for name in self.variables(written) if not self._env.get(name, "").strip()), None)

    async def resolve(self, written: str, role: str, is_secret: bool = True) -> str:
        """Return the value, or raise `MissingKey`. Unless it is a secret, only `$NAME` is a variable."""
        written = written.strip()
        if written.startswith("!"):
            return checked(await self._output(written, role), role)
        if not (is_secret or _BRACED.search(written)):
            return checked(written, role, ascii_only=False)
        if name := self.missing_variable(written):
            raise MissingKey(f"{role[0].upper()}{role[1:]} should be in {name}, which is not set.")
        if written in self._env:
            return checked(self._env[written].strip(), role)
        return checked(_BRACED.sub(lambda match: self._env[match[1] or match[2]].strip(), written), role)

    def forget(self, refused: Collection[str | None]) -> None:
        """Drop the outputs that were refused. Going by value lets calls refused together share a rerun."""
        self._outputs = {written: value for written, value in self._outputs.items() if value not in refused}

    async def _output(self, written: str, role: str) -> str:
        async with self._running.setdefault(written, asyncio.Lock()):
            value = self._outputs.get(written)
            if value is None:
                value = self._outputs[written] = await command.run(written[1:], self._env, self._cwd, role)
                self.keep_secret(value)
            return value


def checked(value: str, role: str, ascii_only: bool = True) -> str:
    """Return `value` if a header can carry it. The error names its `role`, and never quotes it."""
    for place, character in enumerate(value, 1):
        if not character.isprintable() or (ascii_only and not character.isascii()):
            raise UsageError(f"Character {place} of {role} is U+{ord(character):04X}, which cannot be sent.")
    return value
