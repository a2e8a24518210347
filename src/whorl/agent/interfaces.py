"""What features offer one another and the agent, since no feature imports another.

One feature provides each interface, by subclassing it. A caller finds it with `agent.feature(Interface)`.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from msgspec import Struct

from whorl.agent.state import AgentState
from whorl.agent.subagent_spec import SubagentSpec
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.entries import Entry
from whorl.core.log.questions import Answered, Asked
from whorl.core.stubs import Json

T = TypeVar("T")


class Answer(Struct, frozen=True):
    """How a sub-agent's work ended."""

    status: Literal["finished", "failed", "interrupted", "limit"]
    text: str


class Subagents(ABC):
    """Starting and steering the agent's sub-agents, which go by their ids."""

    @property
    @abstractmethod
    def has_delegated(self) -> bool:
        """Whether any is at work, or is yet to be started for a map."""

    @abstractmethod
    async def start(
        self,
        task: str,
        name: str | None = None,
        model: str | None = None,
        worktree: bool = False,
        role: SubagentSpec | None = None,
    ) -> str:
        """Start a sub-agent, in a git worktree of its own if asked, and return its id."""

    @abstractmethod
    async def take_answer(self, child: str) -> Answer:
        """Wait for a sub-agent's answer, and keep it from reaching the model as a message.

        A loop at rest would deliver it first, so call this for a running cell or within `agent.resting()`.
        """

    @abstractmethod
    async def call_on(self, child: str, work: Callable[[AgentState], Awaitable[T]]) -> T:
        """Call `work` with a sub-agent, which is loaded for it if need be."""

    @abstractmethod
    async def interrupt(self, child: str) -> None:
        """Stop a sub-agent, and return once it has stopped."""

    @abstractmethod
    async def delete(self, child: str) -> str | None:
        """Stop and forget a sub-agent, keeping its work on a branch. Return any news of its worktree."""


class Worktrees(ABC):
    """The work of sub-agents that have git worktrees of their own."""

    @abstractmethod
    async def branch(self, child: str) -> str | None:
        """Return the branch that has a sub-agent's work, once it has stopped."""

    @abstractmethod
    async def diff(self, child: str) -> str:
        """Return a sub-agent's work as a patch."""


class SubagentSpecs(ABC):
    """The saved roles that a sub-agent can be given."""

    @abstractmethod
    async def refresh_specs(self, names: set[str]) -> None:
        """Read these specs again, since they may have been saved or changed."""

    @abstractmethod
    def find_spec(self, name: str) -> tuple[SubagentSpec, Entry]:
        """Return a spec, and the entry to log when it is used. Raises `UsageError` if there is none."""


class GateResult(Protocol):
    """What a gate found."""

    @property
    def passed(self) -> bool: ...
    @property
    def verdict(self) -> str: ...
    @property
    def output(self) -> str: ...
    @property
    def time(self) -> float: ...


class GateEvidence(Struct, frozen=True):
    """What is known of a gate. Without a result, it has never run."""

    command: str
    result: GateResult | None
    is_current: bool
    """Whether the files are as they were when it ran."""


class GateRunner(ABC):
    """Running gates: commands that judge the work in the agent's directory by its original tests."""

    @abstractmethod
    async def begin(self) -> None:
        """Record the tests and their settings before the work, and learn which tests each gate runs."""

    @abstractmethod
    async def check(self, gate: str) -> GateResult:
        """Run a gate in the sandbox."""

    @abstractmethod
    async def evidence(self) -> list[GateEvidence]:
        """Return the latest result of each of the session's gates. This runs none."""


class Judgement(Struct, frozen=True):
    """What several gates found together. With no gate, it has passed."""

    passed: bool
    verdict: str
    output: str = ""
    finding: str = ""
    """What decided it, without the gates' commands."""


class AttemptJudge(ABC):
    """Judging attempts by the original tests of their session. A `check` is a gate that the model gave."""

    @property
    @abstractmethod
    def is_in_run(self) -> bool:
        """Whether an autonomous run is under way, which runs the user's gates when the agent rests."""

    @abstractmethod
    async def prepare(self, check: str | None, score: str | None) -> None:
        """Record the tests for whichever commands have no record yet. Ask the root, before the attempts."""

    @abstractmethod
    async def judge(self, gates: Sequence[str], check: str | None) -> Judgement:
        """Run the gates and the check on this agent's files, until one fails."""

    @abstractmethod
    async def score(self, command: str) -> tuple[float | None, str]:
        """Return the score of this agent's files, or None and a sentence on why there is none."""

    @abstractmethod
    def send_back(self, problem: str, detail: str) -> Sequence[Entry]:
        """Return the entries that tell the model of a failure, and halt it unless its run has a retry."""


class NetworkPolicy(ABC):
    """How the host may use the network on a cell's behalf."""

    @property
    @abstractmethod
    def allows_network(self) -> bool:
        """Whether it may use the network at all."""

    @property
    @abstractmethod
    def sees_connections(self) -> bool:
        """Whether every connection that the session's programs make is seen."""

    @abstractmethod
    def web_proxy(self) -> str | None:
        """Return the proxy through which it must fetch a page, if any."""


class Rewinding(ABC):
    """Returning the conversation, the variables and the files to another point together."""

    @abstractmethod
    async def go_to(self, entry: int, *entries: Entry) -> str:
        """Go on from just after an entry on any branch, with the parts that can follow, and report on it.

        `entries` are logged in the same write. Ask the root agent, within `resting()`.
        """

    @abstractmethod
    def note_lasting_effect(self, kind: str, subject: str) -> None:
        """Record something that no rewind takes back. A rewind lists each `subject` under its `kind`."""


class FilesNotKept(WhorlError):
    """The files at some point were not saved, or have been pruned since."""


class Return(Struct, frozen=True):
    """A move of the conversation and the files that has been checked, and is yet to be made."""

    entry: int
    """The entry that the conversation will go on from."""
    make: Callable[[Sequence[Entry]], Awaitable[str]]
    """Makes the move, with these entries in the same write, and reports on the files."""
    news: str = ""
    """What the model is to be told of the files."""
    prompt: int = 0
    """The `Input` that an undo takes back."""


class FileUndo(ABC):
    """The record of changes to files, from which they can be undone."""

    @abstractmethod
    def undoable_folder(self) -> Path | None:
        """Return the largest part of the project that cells may change unasked. Ask the root agent."""

    @abstractmethod
    def has_outage(self) -> bool:
        """Return whether the project is read-only for a cause that may pass. Ask the root agent."""

    @abstractmethod
    def shows_changes_to(self, path: Path) -> bool:
        """Return whether a change to this file is shown to the user and the model, however it is made."""

    @abstractmethod
    async def diff(self, since: Literal["prompt", "session"] = "prompt") -> str:
        """Describe how the files have changed, with secrets masked."""

    @abstractmethod
    async def saved(self) -> None:
        """Return once the log names the state of the files after every write so far."""

    @abstractmethod
    async def plan_return(self, entry: int, keeps_files: bool = False) -> Return:
        """Plan to return the conversation and the files to just after an entry. Raises `FilesNotKept`.

        Other people's edits stay. For this and the next two, ask the root agent, within `resting()`.
        """

    @abstractmethod
    async def plan_undo(self) -> Return:
        """Plan to take back the last turn. Raises `WhorlError`."""

    @abstractmethod
    async def plan_redo(self) -> Return:
        """Plan to take back the last return. Raises `WhorlError`."""

    @abstractmethod
    async def before_outside_work(self) -> None:
        """Note that a program outside the kernel is about to work for the running cell, and may write."""


class Questions(ABC):
    """Asking the user. The agent that asks calls no model, and does not rest, until it has the answer."""

    @property
    @abstractmethod
    def can_be_answered(self) -> bool:
        """Whether anybody can answer, now or later. If not, a question takes its default at once."""

    @abstractmethod
    def post(self, question: Asked, timeout: float | None = None) -> int:
        """Ask a question that outlasts restarts, and return its id. An `AnswerRole` acts on the answer."""

    @abstractmethod
    async def ask(self, question: Asked, timeout: float | None = None) -> Answered:
        """Ask a question, and wait for its answer. Giving up withdraws it, unless it `tells_model`."""

    @abstractmethod
    async def answer(self, question: int, text: str | None) -> bool:
        """Give the user's answer, or their refusal to answer. Return False if the question is not open."""

    @abstractmethod
    def withdraw(self, question: int) -> None:
        """Take a question back, if it is still open."""

    @abstractmethod
    async def take_message(self, text: str, key: str | None) -> bool:
        """Offer the user's message to the oldest open question. Return whether it was the answer."""


class ToolHooks(ABC):
    """The user's hooks for the tools that the host carries out."""

    @abstractmethod
    async def use_tool(self, tool: str, tool_input: Json, call: Callable[[Json], Awaitable[T]]) -> T:
        """Return `call(tool_input)`, between the hooks for that tool. They may change the input, or raise."""


class PromptHooks(ABC):
    """The user's hooks for messages."""

    @abstractmethod
    async def check_next_message(self) -> Sequence[Entry]:
        """Put one waiting message that steers to the hooks, and return the entries to log for it, if any."""


class CompactionHooks(ABC):
    """The user's hooks for compaction."""

    @abstractmethod
    async def before_compaction(self, was_asked_for: bool, focus: str) -> None:
        """Run the hooks, which cannot prevent the compaction."""


class StateNotKept(UsageError):
    """The variables at some point were not saved, or have been thinned out or damaged since."""


class SavedVariables(ABC):
    """The states of the kernel's variables, one for each cell, in the session's `kernel` folder.

    An `entry` is any id in the log, and stands for the variables just after it. None stands for the present
    ones, which during a cell are those after the cell before.

    The methods that return an entry raise `StateNotKept`, and never give another state instead. They change
    nothing until the caller appends that entry to the log. The next cell then runs in a new kernel.
    """

    @abstractmethod
    async def persist(self) -> None:
        """Return once the copy is up to date, for a fork or a new kernel to load."""

    @abstractmethod
    async def is_kept(self, entry: int) -> bool:
        """Return whether the state after an entry can be loaded."""

    @abstractmethod
    def may_have_changed_since(self, entry: int) -> bool:
        """Return whether a cell has run since an entry, on any branch, or another state has been taken."""

    @abstractmethod
    async def describe_unsaved(self, entry: int) -> str:
        """List the variables that the state after an entry lacks, since they could not be saved."""

    @abstractmethod
    async def return_to(self, entry: int | None) -> Entry:
        """Return the entry that makes this agent's variables what they were. Later states stay."""

    @abstractmethod
    async def give(self, entry: int | None, folder: Path) -> Entry:
        """Link a state into another session's folder, and return the entry for that session's log."""

    @abstractmethod
    async def latest_states(self) -> list[int]:
        """Return the numbers of the states that a new kernel would try to load, in that order."""

    @abstractmethod
    async def save_in_cell(self) -> int:
        """Save the variables as the running cell has them, until it ends. Return the state's number."""

    @abstractmethod
    async def give_saved(self, number: int, entry: int, folder: Path) -> Entry:
        """Give a state from `save_in_cell`, which stands for the variables at `entry`, as `give` does."""

    @abstractmethod
    async def take_from(self, folder: Path) -> Entry:
        """Link another session's present state here, and return the entry that makes it this agent's."""
