"""Finding the store and the checkpoint that belong to a session's turn."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.core import moved_folders
from whorl.core.errors import WhorlError
from whorl.core.home import project_root
from whorl.core.text import encodable
from whorl.features.checkpoints.entries import Checkpoint
from whorl.features.checkpoints.folds import Prompt, RecordedStep, Saved, Turns
from whorl.features.checkpoints.workspace.errors import StoreError
from whorl.features.checkpoints.workspace.steps import Step
from whorl.features.checkpoints.workspace.store import Store


class Stores:
    """The stores that one session has used."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._by_project: dict[Path, Store] = {}
        self._has_followed_moves = not agent.moves

    async def here(self) -> Store:
        """Return the store for the session's directory. It changes if a checkout is made or removed there."""
        agent = self._agent
        project = project_root(agent.cwd)
        if project not in self._by_project:
            store = await Store.around(agent.cwd, agent.home, agent.env, agent.settings, self._private())
            self._by_project[project] = store
        return self._by_project[project]

    def at(self, root: str) -> Store:
        """Return the store for a root that the log names, wherever that folder is now."""
        return self._store(moved_folders.follow(root, self._agent.moves))

    def only(self, roots: Iterable[str]) -> Store:
        """Return the store that all these roots belong to. Raises `StoreError` if there are several."""
        first, *others = map(self.at, set(roots))
        if any(other.root != first.root for other in others):
            raise StoreError("a checkout has been made or removed around the session's directory")
        return first

    async def follow_moves(self) -> None:
        """Have the store of each moved folder take over the old one's, since it is named after its folder."""
        if self._has_followed_moves:
            return
        self._has_followed_moves = True
        for root in {checkpoint.root for checkpoint in self._agent.log.fold(Saved).by_prompt.values()}:
            if self.at(root).root != Path(root):
                with contextlib.suppress(StoreError):  # an undo then says that its checkpoint is gone
                    await self.at(root).adopt(self._store(root))

    def last_turn(self) -> Prompt | None:
        """Return the latest turn that the user began or that changed a file."""
        saved = self._agent.log.fold(Saved)
        with_changes = {step.prompt for step in saved.standing}
        prompts = reversed(self._agent.log.fold(Turns).prompts)
        return next((prompt for prompt in prompts if prompt.is_users or prompt.id in with_changes), None)

    def checkpoint(self, prompt: Prompt) -> tuple[Checkpoint, str]:
        """Return a turn's checkpoint and its snapshot's id. Raises `StoreError` if there is no snapshot."""
        checkpoint = self._agent.log.fold(Saved).by_prompt.get(prompt.id)
        if not (checkpoint and checkpoint.snapshot):
            why = f", because {checkpoint.note}" if checkpoint else ""
            raise StoreError(f"the files were not saved before that prompt{why}")
        return checkpoint, checkpoint.snapshot

    async def steps_since(self, prompt: Prompt, store: Store) -> list[Step]:
        """Return what the session has done to this store's folder, from that turn on."""
        return await self.steps(self._agent.log.fold(Saved).since(prompt.id), store)

    async def steps(self, recorded: Sequence[RecordedStep], store: Store) -> list[Step]:
        """Read those of these steps that were made in this store's folder."""
        roots = {root for root in {step.root for step in recorded} if self.at(root).root == store.root}
        return await store.steps([step.step for step in recorded if step.root in roots])

    def _store(self, root: str) -> Store:
        agent = self._agent
        return Store(Path(root), agent.home, agent.env, agent.settings, self._private())

    def _private(self) -> list[Path]:
        """Return the logs' paths, which an undo must spare if `--session-dir` puts them in the project."""
        log = self._agent.log
        is_beside_work = self._agent.cwd.is_relative_to(log.path.parent)
        return [log.path, log.folder] if is_beside_work else [log.path.parent]


@contextlib.contextmanager
def explained(consequence: str) -> Iterator[None]:
    """Turn a `StoreError` into a sentence for the user."""
    try:
        yield
    except StoreError as error:
        raise WhorlError(encodable(f"{consequence}: {error}.")) from None
