"""What comes with a message. Small text and images go into it; the rest becomes a variable."""

import asyncio
import builtins
import contextlib
import itertools
import keyword
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
from msgspec import Struct
from msgspec.structs import replace

from whorl.agent.feature import Feature
from whorl.agent.roles import KernelRole
from whorl.agent.state import kernel_code_of
from whorl.agent.storage import Deletion, StorageRole
from whorl.core import files, size_limits
from whorl.core.errors import UsageError
from whorl.core.images import LARGEST_FILE, image_block, is_image
from whorl.core.log.entries import Entry
from whorl.core.log.fold import Fold
from whorl.core.log.store import folder_of
from whorl.core.messages import Attached, Content, Image, Text
from whorl.core.text import decode, detect_encoding, encodable
from whorl.features.conversation import file_values
from whorl.kernel.process import Kernel
from whorl.kernel.zygote import KernelError
from whorl.models.tokens import estimate_text

_BIND = "whorl.features.conversation.in_kernel.attachments:bind"
_SHARE_OF_WINDOW = 0.5


class Attachment(Struct, frozen=True, forbid_unknown_fields=True):
    """A file or folder that comes with a message."""

    path: str
    label: str
    """What the user calls it."""
    variable: str | None = None
    """Bind it to this name, whatever its size."""
    temporary: bool = False
    """The file is a copy of a stream, which its client will delete."""


class Bound(Entry, frozen=True, tag="bound"):
    """A variable is to hold the contents of a file or folder."""

    name: str
    path: str
    is_pickle: bool = False


class Bindings(Fold):
    by_name: dict[str, Bound] = {}

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Bound):
            self.by_name[entry.name] = entry


class Attachments(Feature, KernelRole, StorageRole):
    """Builds messages that have attachments, and loads their variables into each kernel."""

    kernel_code = {"whorl.features.conversation.in_kernel.attachments": ("attach_image",)}
    folds = (Bindings,)
    _failures: dict[str, str]
    """Why variables were not loaded, when the kernel was last prepared."""

    @staticmethod
    def sessions_deleted(deletion: Deletion) -> dict[str, list[str]]:
        for log in deletion.logs:
            _hand_over_attachments(log, deletion.others)
        return {}

    async def compose(self, text: str, attachments: Sequence[Attachment]) -> tuple[list[Bound], Content]:
        """Return the bindings to append, and the message to queue after them. Raises `UsageError`."""
        named = [attachment.variable for attachment in attachments if attachment.variable]
        for name in named:
            if not self._is_usable(name):
                raise UsageError(f"{name!r} cannot name a variable here. Choose another with NAME=PATH.")
            if named.count(name) > 1:
                raise UsageError(f"Two paths would both be bound to `{name}`. Name each with NAME=PATH.")
        room = int(self.agent.calls.window * _SHARE_OF_WINDOW)
        if not attachments and estimate_text(text) <= room:
            return [], (Text(text),)
        taken = {*named, *self.agent.log.fold(Bindings).by_name}
        return await asyncio.to_thread(self._compose, text, attachments, taken, room)

    async def bind_objects(self, objects: Mapping[str, Any]) -> str:
        """Copy objects of this process into the kernel, and return what to tell the model."""
        bindings = await asyncio.to_thread(lambda: [self._pickle(name, objects[name]) for name in objects])
        self.agent.append(*bindings)
        async with self.agent.cells.lock:
            await self.agent.cells.ready()
        if failed := [name for name in objects if name in self._failures]:
            reasons = (f"`{name}` cannot be loaded in the kernel: {self._failures[name]}." for name in failed)
            raise UsageError(" ".join(reasons))
        listed = ", ".join(f"`{name}` ({type(value).__name__})" for name, value in objects.items())
        return f"Your kernel has these variables: {listed}."

    async def prepare_kernel(self, kernel: Kernel, fresh: bool) -> str | None:
        notes = []
        self._failures = {}
        for bound in self.agent.log.fold(Bindings).by_name.values():
            if bound.id > self.agent.cells.as_of:
                arguments = {"name": bound.name, "path": self._path_of(bound), "is_pickle": bound.is_pickle}
                try:
                    await kernel.invoke(_BIND, arguments, timeout=600)
                except KernelError as error:
                    self._failures[bound.name] = str(error)
                    notes.append(f"`{bound.name}` could not be loaded from {bound.path}: {error}.")
        return " ".join(notes) or None

    def _pickle(self, name: object, value: object) -> Bound:
        if not (isinstance(name, str) and self._is_usable(name)):
            raise UsageError(f"{name!r} cannot name a variable here.")
        try:
            data = cloudpickle.dumps(value)
        except Exception as error:
            raise UsageError(f"`{name}` cannot be copied into the kernel: {error}") from None
        return Bound(name, str(self._store("object", data)), is_pickle=True)

    def _path_of(self, bound: Bound) -> str:
        """Return the file to load. A fork has its own copy of what its source kept, and may outlive it."""
        path = Path(bound.path)
        own = self.agent.log.folder / "attached" / path.name
        return str(own if path.parent.name == "attached" and own.exists() else path)

    def _compose(
        self, text: str, attachments: Sequence[Attachment], taken: set[str], room: int
    ) -> tuple[list[Bound], Content]:
        """Build a message of at most `room` tokens, binding what does not fit to names not `taken`."""
        bindings: list[Bound] = []
        blocks: list[Text | Image] = []

        def bind(path: Path, label: str, name: str | None) -> Text:
            name = name or self._free_name(label, taken)
            taken.add(name)
            bindings.append(Bound(name, str(path)))
            note = f"The variable `{name}` holds {label}: {file_values.describe(path)}\n"
            return Text(note, attached=Attached("variable", label, name))

        message = Text(text)
        if estimate_text(text) > room:
            note = bind(self._store("message", text.encode()), "my message", None)
            shortened = f"{note.text}It is too long to show whole. It ends:\n{text[-1000:]}"
            message = Text(shortened, attached=Attached("message", "my message", bindings[-1].name))
        room -= estimate_text(message.text)
        for attachment in attachments:
            self.agent.secrets.files.follow(attachment.path)
        self.agent.secrets.refresh()
        for attachment in attachments:
            path = Path(attachment.path)
            label = encodable(attachment.label)
            shown = None if attachment.variable else self._inline(path, label, room)
            if shown is None:
                if attachment.temporary:
                    path = _link_or_copy(path, self._new_path("input"))
                shown = [bind(path, label, attachment.variable)]
            room -= sum(estimate_text(block.text) for block in shown if isinstance(block, Text))
            blocks += map(self._masked, shown)
        return bindings, (*blocks, message) if text else tuple(blocks)

    def _masked(self, block: Text | Image) -> Text | Image:
        if isinstance(block, Image) or block.attached is None:
            return block
        mask = self.agent.secrets.mask
        return Text(mask(block.text), attached=replace(block.attached, label=mask(block.attached.label)))

    def _inline(self, path: Path, label: str, room: int) -> list[Text | Image] | None:
        if path.is_dir():
            return None
        limit = min(self.agent.settings.inline_limit, room * 2)
        try:
            with size_limits.open_file(path) as file:
                data = file.read(max(limit, 16) + 1)
                if is_image(data):
                    file.seek(0)
                    picture = b"".join(size_limits.blocks(file, LARGEST_FILE, f"The image {label}"))
                    caption = Text(f"The image {label}:", attached=Attached("image", label))
                    return [caption, image_block(picture, label)]
        except OSError as error:
            raise UsageError(f"Cannot read {label}: {error.strerror}.") from None
        encoding = detect_encoding(data)
        if len(data) > limit or encoding.codec is None:
            return None
        body = decode(data).removesuffix("\n")
        remark = f"{encoding.remark()}\n".lstrip()
        return [Text(f'<file name="{label}">\n{body}\n</file>\n{remark}', attached=Attached("file", label))]

    def _is_usable(self, name: str) -> bool:
        functions = [command.name for command in self.agent.commands.declarations()]
        for names in kernel_code_of(self.agent.features).values():
            functions += names
        taken = {"print", *(function.partition(".")[0] for function in functions)}
        return name.isidentifier() and not keyword.iskeyword(name) and name not in taken

    def _free_name(self, label: str, taken: set[str]) -> str:
        """Return `context` if it is free, as the model expects, or else a name made from the label."""
        stem = re.sub(r"\W+", "_", Path(label).name, flags=re.ASCII).strip("_").lower()
        numbered = (f"context_{number}" for number in itertools.count(2))
        candidates = itertools.chain(("context", stem), numbered)
        unused = (name for name in candidates if name not in taken and not hasattr(builtins, name))
        return next(filter(self._is_usable, unused))

    def _store(self, kind: str, data: bytes) -> Path:
        path = self._new_path(kind)
        files.replace(path, data)
        return path

    def _new_path(self, kind: str) -> Path:
        folder = self.agent.log.folder / "attached"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder / f"{kind}-{os.urandom(4).hex()}"


def _link_or_copy(path: Path, copy: Path) -> Path:
    """Copy a file, by a link if possible. The original stays, in case its message is sent again."""
    try:
        os.link(path, copy)
    except OSError:
        shutil.copy(path, copy)
    return copy


def _hand_over_attachments(log: Path, others: Iterable[Path]) -> None:
    """Give each fork the attached files that its log names, if it has no copies of its own."""
    attached = folder_of(log) / "attached"
    names = [os.fsencode(path.name) for path in attached.glob("*")]
    if not names:
        return
    for other in others:
        with contextlib.suppress(FileNotFoundError), other.open("rb") as file:
            if any(name in line for line in file if b'"bound"' in line for name in names):
                files.share(attached, folder_of(other) / "attached")
