"""A captured task's instruction, and the files that its prompt came with. All of this blocks."""

import base64
import os
import re
import shutil
from pathlib import Path

from whorl.core.folders import files_in
from whorl.core.log.entries import Input
from whorl.core.messages import Image
from whorl.core.secrets.marker import MARKER
from whorl.core.text import clip_middle, count, encodable
from whorl.features.conversation.attachments import Bound
from whorl.lab.capture.draft import Draft, listing
from whorl.lab.capture.runs import Unfit

_INPUTS = ".inputs"
_EARLIER = 5


def write(draft: Draft) -> None:
    """Write instruction.md, which tells the agent what it was told in the run."""
    run = draft.run
    parts = [_message(prompt, draft) for prompt in run.prompts]
    if run.goal and not any(run.goal in part for part in parts):
        parts.append(f"Your goal: {run.goal}")
    if run.earlier:
        earlier = [clip_middle(_message(message, draft, False), 2000) for message in run.earlier[-_EARLIER:]]
        parts.append("For background, I asked this earlier. The files show what came of it.")
        parts += [re.sub(r"(?m)^", "> ", text) for text in earlier]
        draft.notes.append(
            f"The prompt came after {count(len(run.earlier), 'other message')}, and the task has none of the "
            "replies. Check that instruction.md is enough."
        )
    parts += [f"A rule: {rule}" for rule in run.flags.get("rules", ())]
    where = f"Work in the folder `{draft.inside}`, where all paths start. " if draft.inside.parts else ""
    names = [_relative(path, draft) for path in draft.protected]
    gates = ", ".join(f"`{gate}`" for gate in run.gates)
    protected = f" Do not change: {listing(names)}." if names else ""
    parts += [f"The project's tools are in `{_relative(path, draft)}`." for path in draft.programs]
    if draft.editable:
        folders = listing([f"`{_relative(path, draft)}`" for path in draft.editable])
        parts.append(f"The project is not installed in this copy. To import it, put {folders} on PYTHONPATH.")
    parts.append(f"{where}When you stop, these must pass: {gates}.{protected}")
    text = encodable(draft.rerooted("\n\n".join(parts)))
    text = draft.secrets.mask_strictly(text)
    if MARKER in text:
        draft.notes.append(f"What looks like a key is now {MARKER} in instruction.md.")
    (draft.folder / "instruction.md").write_text(f"{text}\n", "utf-8")


def _relative(path: Path, draft: Draft) -> str:
    return os.path.relpath(draft.root / path, draft.run.cwd)


def _message(message: Input, draft: Draft, is_needed: bool = True) -> str:
    """Return a message's text. A folder task has no variables and no images, so those become files."""
    bound = {value.name: value for value in draft.run.bound if value.id < message.id}
    inputs = draft.workspace / draft.inside / _INPUTS
    parts = []
    for place, block in enumerate(message.content):
        if isinstance(block, Image):
            inputs.mkdir(parents=True, exist_ok=True)
            name = f"image-{message.id}-{place}.{block.media_type.rpartition('/')[2]}"
            (inputs / name).write_bytes(base64.b64decode(block.data))
            parts.append(f"It is in the file `{_INPUTS}/{name}`.")
        elif block.attached and block.attached.variable in bound:
            name = block.attached.variable
            try:
                path = _as_a_file(bound[name], inputs, draft)
                parts.append(f"The path `{path}` holds {block.attached.label}, which I may call `{name}`.")
            except OSError as error:
                if is_needed:
                    problem = f"{error.filename or bound[name].path}: {error.strerror}"
                    raise Unfit(f"its prompt came with a file that cannot be read now ({problem})") from None
        else:
            parts.append(block.text.strip("\n"))
    if is_needed and any(value.is_pickle for value in bound.values()):
        raise Unfit("its prompt came with Python objects, which a task folder cannot hold")
    return "\n\n".join(parts)


def _as_a_file(bound: Bound, inputs: Path, draft: Draft) -> str:
    source = Path(bound.path)
    if source.is_relative_to(draft.root) and (draft.workspace / source.relative_to(draft.root)).exists():
        return _relative(source, draft)
    copy = inputs / (bound.name + source.suffix if source.is_file() else bound.name)
    names = files_in(source) if source.is_dir() else [""]
    for name in names:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, copy / name)
    if any((source / name).stat().st_mtime > bound.time + 0.001 for name in names):
        draft.notes.append(f"{source} has changed since the run, and the task has it as it is now.")
    return f"{_INPUTS}/{copy.name}"
