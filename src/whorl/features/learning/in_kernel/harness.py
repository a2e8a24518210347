"""`rlm.harness`: how cells read and edit the notes, memories, skills and sub-agent specs."""

import builtins
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from whorl.core.stubs import Request
from whorl.core.text import encodable
from whorl.features.learning import stubs
from whorl.features.learning.in_kernel import skills
from whorl.kernel.inside.functions.calling import Ready, checked, ready
from whorl.kernel.inside.functions.commands import portable
from whorl.kernel.inside.link import link

Text = str | None

_LIMITS = ("max_turns", "max_tokens", "max_cost")
_ONLY_FOR = {
    "memory": ("about_user",),
    "skill": ("code", "check"),
    "subagent": ("model", "thinking", *_LIMITS),
}
"""The parameters that the methods of only one kind have."""
_HELP = {
    "memory": ("`content` is a fact or a lesson.", '"Port", "The server listens on 8181."', "port"),
    "prompt_note": ("`content` is a short standing instruction.", '"Style", "Indent with tabs."', "style"),
    "skill": (
        "`content` says when and how to use it. `code` becomes a module, preloaded under the skill's id.\n"
        "`check` is code that asserts on that module. It runs in a new kernel, and must pass.",
        '"Twice", "twice.of(n) doubles.", "def of(n): return 2 * n", "assert twice.of(2) == 4"',
        "twice",
    ),
    "subagent": (
        "`content` is the role, for the sub-agent's system prompt. The limits cover all below it too.",
        '"Reviewer", "Review changes for bugs.", max_turns=20',
        "reviewer",
    ),
}
"""For each kind, what its fields mean, and the arguments and the id of an example."""


class Record(Ready, dict[str, Any]):
    """Its fields are both keys and attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"It has no {name}, but: {', '.join(self)}")
        return self[name]


def _ask(request: Request[object]) -> Any:
    answer = link.call(request.converted(_plain)).result()
    if isinstance(answer, list):
        return ready([Record(fields) for fields in answer])
    return Record(answer) if isinstance(answer, dict) else ready(answer)


def _plain(value: Any) -> Any:
    if isinstance(value, Record):
        return value["id"]
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items() if item is not None}
    return portable(encodable(value) if isinstance(value, str) else value)


def _edit(request: Request[object]) -> Any:
    """Ask the host for an edit, and then bring this kernel's skills up to date."""
    answer = _ask(request)
    revisions = link.call(stubs.changed_skills()).result()
    if revisions is not None:
        skills.offer(revisions)
    if isinstance(answer, Record) and answer.status == "quarantined":
        print(f"[{answer.id} is in quarantine, as {answer.reason}. Only the user can release it.]")
    return answer


def _write(is_new: bool, fields: dict[str, Any]) -> Record:
    """Create, update or delete an entry. `fields` has all the arguments of one of the next three."""
    kind = fields.pop("kind")
    name = fields.pop("id")
    is_global = fields.pop("global_")
    scope = fields.pop("scope") or ("global" if is_global else None)
    notes = {note: fields.pop(note, "") for note in ("cause", "effect")}
    limits = {limit: fields.pop(limit, None) for limit in _LIMITS}
    if any(limit is not None for limit in limits.values()):
        fields["limits"] = limits
    if scope == "local":
        scope = "session"
    record: Record = _edit(stubs.write(kind, name, fields or None, is_new, scope, **notes))
    return record


def _create(
    kind: str,
    title: str,
    content: str,
    code: Text = None,
    check: Text = None,
    id: Text = None,
    global_: bool = False,
    scope: Text = None,
    *,
    about_user: bool = False,
    model: Text = None,
    thinking: Text = None,
    max_turns: int | None = None,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    cause: str = "",
    effect: str = "",
) -> Record:
    return _write(True, dict(locals()))


def _update(
    kind: str,
    id: str,
    title: Text = None,
    content: Text = None,
    code: Text = None,
    check: Text = None,
    global_: bool = False,
    scope: Text = None,
    *,
    about_user: bool | None = None,
    model: Text = None,
    thinking: Text = None,
    max_turns: int | None = None,
    max_tokens: int | None = None,
    max_cost: float | None = None,
    cause: str = "",
    effect: str = "",
) -> Record:
    return _write(False, dict(locals()))


def _delete(kind: str, id: str, global_: bool = False, scope: Text = None) -> Record:
    return _write(False, dict(locals()))


def _doc(verb: Callable[..., Record], kind: str) -> str:
    """Return the help for one verb on one kind."""
    details, arguments, name = _HELP[kind]
    summary, arguments = {
        _create: (f"Save one.\n\n{details}", f'{arguments}, id="{name}"'),
        _update: ("Change it.\n\nWhat you do not give stays as it is.", f'"{name}", title="A better title"'),
        _delete: ("Remove it.", f'"{name}"'),
    }[verb]
    return f"{summary}\n\nExample:\n    rlm.harness.{verb.__name__.lstrip('_')}_{kind}({arguments})"


def _method(verb: Callable[..., Record], kind: str) -> Callable[..., Record]:
    """Return a verb as a method of `Harness` for one kind, without the parameters of other kinds."""
    foreign = {name for other, names in _ONLY_FOR.items() if other != kind for name in names}
    _, *parameters = inspect.signature(verb).parameters.values()
    own = [parameter for parameter in parameters if parameter.name not in foreign]
    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature([receiver, *own], return_annotation=Record)

    def method(*args: Any, **kwargs: Any) -> Record:
        arguments = signature.bind(*args, **kwargs).arguments
        del arguments["self"]
        return verb(_kind(kind), **arguments)

    method.__name__ = f"{verb.__name__.lstrip('_')}_{kind}"
    method.__qualname__ = f"Harness.{method.__name__}"
    method.__doc__ = _doc(verb, kind)
    vars(method)["__signature__"] = signature
    return checked(method)


def _kind(name: str | None) -> str | None:
    return "prompt" if name == "prompt_note" else name


class Harness:
    """What you keep for later work. Each kind has create_, update_ and delete_:

    memory       a fact or a lesson; about_user=True for one that describes the user
    prompt_note  a short standing instruction
    skill        a procedure, perhaps with code
    subagent     a role, model and limits, for rlm(task, spec=id)

    scope is "session" (the default; your sub-agents see it too), "project", or "global" (global_=True).
    An update with another scope moves the entry. Say what you saw in cause=, and what should go better in
    effect=. Every edit has an .edit_id, and can be rolled back. A warning against using something expires.

    Example:
        rlm.harness.create_memory("Tests", "They need `make db` first.", scope="project")
    """

    create_memory = _method(_create, "memory")
    create_prompt_note = _method(_create, "prompt_note")
    create_skill = _method(_create, "skill")
    create_subagent = _method(_create, "subagent")
    update_memory = _method(_update, "memory")
    update_prompt_note = _method(_update, "prompt_note")
    update_skill = _method(_update, "skill")
    update_subagent = _method(_update, "subagent")
    delete_memory = _method(_delete, "memory")
    delete_prompt_note = _method(_delete, "prompt_note")
    delete_skill = _method(_delete, "skill")
    delete_subagent = _method(_delete, "subagent")

    @checked
    def get(self, kind: str, id: str) -> Any:
        """The whole entry, or None. `kind` is memory, prompt, skill or subagent.

        Example:
            print(rlm.harness.get("memory", "port"))
        """
        return _ask(stubs.get(_kind(kind), id))

    @checked
    def list(self, kind: Text = None) -> Any:
        """Every entry that is in use, or those of one kind.

        Example:
            print([entry.id for entry in rlm.harness.list("skill")])
        """
        return _ask(stubs.search(query=None, kind=_kind(kind), limit=None))

    @checked
    def search(self, query: str, kind: Text = None, limit: int = 10) -> Any:
        """The entries that share most with the query, whether or not your prompt had room for them.

        Example:
            print(rlm.harness.search("database"))
        """
        return _ask(stubs.search(query, _kind(kind), limit))

    @checked
    def overview(self) -> Any:
        """What the harness holds now, as text in the form that your prompt has.

        Example:
            print(rlm.harness.overview())
        """
        return _ask(stubs.overview())

    @checked
    def history(self, id: Text = None) -> Any:
        """The latest edits, oldest first: all, or those of an entry or a refinement.

        Example:
            print(rlm.harness.history())
        """
        return _ask(stubs.history(id))

    @checked
    def rollback(self, edit_id: str) -> Any:
        """Take back an edit or a whole refinement.

        Example:
            saved = rlm.harness.create_memory("Cache", "It is in /tmp.")
            rlm.harness.rollback(saved.edit_id)
        """
        if isinstance(edit_id, Record):
            edit_id = edit_id.get("edit_id", edit_id)
        return _edit(stubs.rollback(edit_id))

    @checked
    def record_refinement(
        self, trigger: str, changes: Iterable[str] | str, evidence: str = "", outcome: str = ""
    ) -> Any:
        """Note why you made some edits. Those that `changes` names by edit_id roll back together.

        Example:
            saved = rlm.harness.create_memory("Build", "It needs Node 22.")
            rlm.harness.record_refinement("The build failed twice.", [saved.edit_id])
        """
        listed = [changes] if isinstance(changes, str) else builtins.list(changes)
        named = [change.edit_id if isinstance(change, Record) else str(change) for change in listed]
        return _ask(stubs.record_refinement(trigger, named, evidence, outcome))

    @checked
    def record_outcome(self, edit_id: str, outcome: str) -> Any:
        """Note what an edit or a refinement turned out to do.

        Example:
            saved = rlm.harness.create_memory("Lint", "Run `make lint`.")
            rlm.harness.record_outcome(saved.edit_id, "CI passed at once.")
        """
        return _ask(stubs.record_outcome(edit_id, outcome))

    def __repr__(self) -> str:
        return "<rlm.harness: notes, memories, skills and sub-agent specs; see help(rlm.harness)>"


harness = Harness()
