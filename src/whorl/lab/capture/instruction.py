"""A captured task's instruction, and the files that its prompt came with. All of this blocks."""

import base64
import os
import re
import shutil
from pathlib import Path

from whorl.core.log.entries import Input
from whorl.core.messages import Image
from whorl.core.secrets.marker import MARKER
from whorl.core.text import clip_middle, count, scrub
from whorl.features.conversation import file_values
from whorl.features.conversation.attachments import Bound
from whorl.lab.capture.draft import Draft, listing
from whorl.lab.capture.runs import Unfit

_INPUTS = ".inputs"
_EARLIER = 5


def write(draft: Draft) -> None:
    """The agent is told what it was told then."""
    run = draft.run
    parts = [_message(each, draft) for each in run.prompts]
    if run.goal and not any(run.goal in each for each in parts):
        parts.append(f"Your goal: {run.goal}")
    if run.earlier:
        earlier = [clip_middle(_message(each, draft, False), 2000) for each in run.earlier[-_EARLIER:]]
        parts.append("For background, I asked this earlier. The files show what came of it.")
        parts += [re.sub(r"(?m)^", "> ", each) for each in earlier]
        draft.notes.append(
            f"The prompt came after {count(len(run.earlier), 'other message')}, and the task has none of the "
            "replies. Check that instruction.md is enough."
        )
    parts += [f"A rule: {each}" for each in run.flags.get("rules", ())]
    where = f"Work in the folder `{draft.inside}`, where all paths start. " if draft.inside.parts else ""
    names = [_way(each, draft) for each in draft.protected]
    gates = ", ".join(f"`{each}`" for each in run.gates)
    protected = f" Do not change: {listing(names)}." if names else ""
    parts += [f"The project's tools are in `{_way(each, draft)}`." for each in draft.programs]
    if draft.editable:
        folders = listing([f"`{_way(each, draft)}`" for each in draft.editable])
        parts.append(f"The project is not installed in this copy. To import it, put {folders} on PYTHONPATH.")
    parts.append(f"{where}When you stop, these must pass: {gates}.{protected}")
    text = scrub(draft.rerooted("\n\n".join(parts)))
    if MARKER in (text := draft.secrets.mask_strictly(text)):
        draft.notes.append(f"What looks like a key is now {MARKER} in instruction.md.")
    (draft.folder / "instruction.md").write_text(f"{text}\n", "utf-8")


def _way(path: Path, draft: Draft) -> str:
    return os.path.relpath(draft.root / path, draft.run.cwd)


def _message(message: Input, draft: Draft, is_needed: bool = True) -> str:
    """A folder task has no variables and no images, so they become files."""
    bound = {each.name: each for each in draft.run.bound if each.id < message.id}
    inputs, parts = draft.workspace / draft.inside / _INPUTS, []
    for place, block in enumerate(message.content):
        if isinstance(block, Image):
            inputs.mkdir(parents=True, exist_ok=True)
            name = f"image-{message.id}-{place}.{block.media_type.rpartition('/')[2]}"
            (inputs / name).write_bytes(base64.b64decode(block.data))
            parts.append(f"It is in the file `{_INPUTS}/{name}`.")
        elif block.attached and block.attached.variable in bound:
            label, name = block.attached.label, block.attached.variable
            try:
                way = _as_a_file(bound[name], inputs, draft)
                parts.append(f"The path `{way}` holds {label}, which I may call `{name}`.")
            except OSError as error:
                if is_needed:
                    problem = f"{error.filename or bound[name].path}: {error.strerror}"
                    raise Unfit(f"its prompt came with a file that cannot be read now ({problem})") from None
        else:
            parts.append(block.text.strip("\n"))
    if is_needed and any(each.is_pickle for each in bound.values()):
        raise Unfit("its prompt came with Python objects, which a task folder cannot hold")
    return "\n\n".join(parts)


def _as_a_file(bound: Bound, inputs: Path, draft: Draft) -> str:
    source = Path(bound.path)
    if source.is_relative_to(draft.root) and (draft.workspace / source.relative_to(draft.root)).exists():
        return _way(source, draft)
    copy = inputs / (bound.name + source.suffix * source.is_file())
    names = file_values.files_in(source) if source.is_dir() else [""]
    for name in names:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, copy / name)
    if any((source / name).stat().st_mtime > bound.time + 0.001 for name in names):
        draft.notes.append(f"{source} has changed since the run, and the task has it as it is now.")
    return f"{_INPUTS}/{copy.name}"
