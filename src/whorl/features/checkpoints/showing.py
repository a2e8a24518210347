"""`/diff`, and the list of changed files that outlives a compaction."""

import contextlib
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.core.home import project_root
from whorl.core.text import count
from whorl.features.checkpoints import wording
from whorl.features.checkpoints.folds import Prompt, Saved, Turns
from whorl.features.checkpoints.stores import Stores, explained
from whorl.features.checkpoints.workspace import steps
from whorl.features.checkpoints.workspace.errors import Pruned, StoreError
from whorl.features.checkpoints.workspace.snapshot import Snapshot
from whorl.features.checkpoints.workspace.store import Store

_MOST_LISTED = 30
_WINDOW_FOR_A_FILE = 500
"""Tokens. A long list would fill a small window again at once."""


async def diff(agent: Agent, stores: Stores, since: str) -> str:
    """Describe how the files have changed since the last prompt, or else since the session began."""
    prompt = stores.last_turn()
    if prompt is None:
        return "There is no prompt to compare with."
    with explained("Cannot show what changed"):
        if since == "prompt":
            store, old = await _checkpoint_of(stores, prompt)
            start = "your last prompt" if prompt.is_users else "the last turn began"
        else:
            store, old, prompt = await _earliest(agent, stores)
            is_first = prompt == agent.log.fold(Turns).prompts[0]
            start = "the session began" if is_first else "the oldest checkpoint that is left"
        new = await store.save(also=old)
        difference = await store.compare(old, new)
        files = difference.files
        patch, is_cut = await store.patch(old, new, [change.path for change in files])
        made = steps.combined(await stores.steps_since(prompt, store))
        in_diff = old.items.keys() | new.items.keys()
        outside_diff = [change for change in made if change.path not in in_diff]
        ignored = wording.changed(store.outside_git(outside_diff))
        refs = wording.refs(await store.changed_refs(outside_diff))
    await agent.secrets.learn(patch)
    listing = wording.rows(wording.changed(files))
    return wording.paragraphs(
        f"{count(len(files), 'file')} changed since {start}{':' if files else '.'}{listing}",
        f"The session also changed these ignored or large files:{wording.rows(ignored)}" if ignored else "",
        refs,
        wording.reasons("Not compared", difference.unknown),
        agent.secrets.mask_known(patch),
        wording.CUT if is_cut else "",
    )


async def changed_in_session(agent: Agent, stores: Stores) -> list[str]:
    """Return a short list of changed files for the model, or nothing."""
    edited = [path for path in reversed(agent.log.fold(Turns).edited) if not _is_a_sub_agents(agent, path)]
    try:
        store, old, _ = await _earliest(agent, stores)
        difference = await store.compare(old, await store.save(also=old))
        edited_outside = [path for path in edited if not Path(path).is_relative_to(store.root)]
        lines = edited_outside + wording.changed(difference.files)
        heading = f"Files changed in this session, in {store.root}:"
    except StoreError:
        lines = edited
        heading = "Files changed with edit() in this session:"
    most = min(_MOST_LISTED, agent.calls.window // _WINDOW_FOR_A_FILE)
    return [heading + wording.rows(lines, most)] if lines else []


def _is_a_sub_agents(agent: Agent, path: str) -> bool:
    """Tell whether a file is in a worktree other than this agent's own."""
    file = Path(path)
    return file.is_relative_to(agent.home.worktrees) and not file.is_relative_to(project_root(agent.cwd))


async def _checkpoint_of(stores: Stores, prompt: Prompt) -> tuple[Store, Snapshot]:
    checkpoint, snapshot = stores.checkpoint(prompt)
    store = stores.at(checkpoint.root)
    return store, await store.load(snapshot)


async def _earliest(agent: Agent, stores: Stores) -> tuple[Store, Snapshot, Prompt]:
    """Load the first checkpoint of this branch that has not been pruned."""
    saved = agent.log.fold(Saved).by_prompt
    prompts = list(agent.log.fold(Turns).prompts)
    if not prompts:
        raise StoreError("there has been no prompt")
    for prompt in prompts[:-1]:
        if prompt.id in saved and saved[prompt.id].snapshot:
            with contextlib.suppress(Pruned):
                return *await _checkpoint_of(stores, prompt), prompt
    return *await _checkpoint_of(stores, prompts[-1]), prompts[-1]
