"""`rlm`: sub-agents as function calls."""

import inspect
import json
import keyword
import os
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from whorl.core.errors import WhorlError
from whorl.core.text import clip, encodable
from whorl.features.subagents import stubs
from whorl.features.subagents.in_kernel import inheritance, payloads
from whorl.kernel import frames
from whorl.kernel.inside import variables
from whorl.kernel.inside.functions.calling import Ready, checked, ready, wrong
from whorl.kernel.inside.functions.commands import ask_host, portable
from whorl.kernel.inside.functions.slow_calls import SlowCall
from whorl.kernel.inside.link import link
from whorl.kernel.inside.values import moved_paths


class ChildFailed(WhorlError):
    """A sub-agent ended without an answer. `handle` can still address it.

    Example:
        answers = await rlm.map(["Review a.py.", "Review b.py."])
        failed = [answer for answer in answers if isinstance(answer, ChildFailed)]
    """

    handle: "Handle | None" = None


@dataclass(frozen=True, repr=False)
class Handle(Ready):
    """A sub-agent. It stays valid through compactions and restarts."""

    rlm_child_id: str = ""
    name: str = ""
    session_dir: str = ""
    model: str = ""
    cwd: str = ""
    first_branch: str | None = None
    """The branch that its worktree began on."""

    def __repr__(self) -> str:
        branch = self.branch
        where = f" on {branch}" if branch else ""
        return f"<sub-agent {self.name!r}{where}; await .result()>"

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """Load a saved handle, in which `first_branch` may be stored as `branch`."""

        fields["cwd"] = moved_paths.path(fields.get("cwd", ""))
        vars(self).update({"first_branch": fields.pop("branch", None)}, **fields)

    @property
    def branch(self) -> str | None:
        """The branch that has the work of its worktree, as of its latest report."""
        if self.first_branch is None:
            return None
        return ask_host(stubs.branch(self.rlm_child_id)) or self.first_branch

    @property
    def session_name(self) -> str:
        """Its name, as Prime Agent's skills call it."""
        return self.name

    @property
    def active_session_id(self) -> str:
        """Its id, as Prime Agent's skills call it."""
        return self.rlm_child_id

    @property
    def status(self) -> str:
        """running, finished, failed or interrupted."""
        return ask_host(stubs.status(self.rlm_child_id))

    @checked
    def result(self, timeout: float | None = None) -> SlowCall:
        """`await h.result()`: its final text, or the object that it gave rlm.reply. Raises ChildFailed.

        The wait does not count against the cell's timeout. After `timeout` seconds this raises TimeoutError,
        and the child works on. After a further message to it, this gives its next answer.
        """

        def finish(outcome: dict[str, Any] | None) -> Any:
            if outcome is None:
                raise TimeoutError(f"{self.name} is still at work after {timeout:g} s.")
            (value,), failures = _collect([outcome])
            if failures:
                raise failures[0]
            return value

        request = stubs.result(self.rlm_child_id, timeout)
        return SlowCall(f"{self.name}'s result()", request, finish, is_free=True)

    @checked
    def interrupt(self) -> None:
        """Stop it and its own sub-agents. A message starts it again."""
        return ready(ask_host(stubs.interrupt(self.rlm_child_id)))

    @checked
    def diff(self) -> str:
        """What it has changed in its worktree, as a patch."""
        return ready(ask_host(stubs.diff(self.rlm_child_id)))


class _Map(SlowCall):
    def __init__(self, number: int) -> None:
        def finish(outcomes: list[dict[str, Any]]) -> list[Any]:
            values, failed = _collect(outcomes)
            link.tell(stubs.map_taken(number))
            if failed:
                print(f"[{len(failed)} of {len(outcomes)} tasks failed; see the exceptions: {failed[0]}]")
            return values

        super().__init__("rlm.map(...)", stubs.map_result(number), finish, is_free=True)

    def _notice(self) -> str | None:
        """Also tell of a task that never became a child, which has no other way to be heard of."""
        outcomes = [] if self._future.exception() else self._future.result()
        if unstarted := [outcome["text"] for outcome in outcomes if not outcome["handle"]]:
            return f"{self._label}, which nobody awaited, failed to start a task: {unstarted[0]}"
        return super()._notice()


class Rlm:
    """Start a sub-agent, which sees `task` and none of your conversation. help(rlm.run) has the options.

    Its handle has .result(), .status, .interrupt() and .diff(). An answer that you do not take comes later.

    Example:
        h = await rlm("Add up `rows`.", variables={"rows": [1, 2, 3]})
        print(await h.result())
    """

    __name__ = "rlm"

    @checked
    def run(
        self,
        task: str,
        name: str | None = None,
        model: str | None = None,
        thinking: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        spec: str | None = None,
        variables: Mapping[str, Any] | None = None,
        inherit: bool = False,
        worktree: bool = False,
        schema: Any = None,
    ) -> Handle:
        """Start a sub-agent and return its handle at once. It sees `task` and none of your conversation.

        variables  {name: object}, copied into its kernel. Use this for data, and keep the task short.
        spec       the id of a sub-agent spec in rlm.harness, which gives it a role, a model and limits.
        inherit    its kernel starts as a copy-on-write fork of yours, with all your variables.
        worktree   it works on a new git branch from HEAD, in a folder of its own: h.branch, h.cwd, h.diff().
        schema     a JSON schema, or a type such as list[int], that its answer must fit.

        If no cell takes its answer with h.result(), it comes as a message after you end your turn.

        Example:
            h = await rlm("Add up `rows`.", variables={"rows": [1, 2, 3]})
            print(await h.result())
        """
        given = {key: value for key, value in locals().items() if key != "self"}
        started = link.call(stubs.spawn(portable(_orders([given])[0])))
        if inherit:  # it may queue for a place among the live kernels
            link.send(frames.Awaiting(started.number, True, True))
        return Handle(**started.result())

    __call__ = spawn = run

    @checked
    def map(self, tasks: Iterable[str | Mapping[str, Any]], concurrency: int = 8, **options: Any) -> SlowCall:
        """`await rlm.map(tasks)`: a sub-agent for each task, `concurrency` at a time. Gives a list.

        A task is a string, or a dict of rlm()'s arguments; `options` go to them all. Answers keep the tasks'
        order, and a child that fails leaves a ChildFailed exception in its place. The map goes on if
        your cell is lost; you are then told how to get its list.

        Example:
            answers = await rlm.map([f"Review {path}." for path in ("a.py", "b.py")])
        """
        if isinstance(tasks, str | Mapping) or not isinstance(tasks, Iterable):
            raise wrong(self.map, "tasks must be a list")
        if not (isinstance(concurrency, int) and concurrency > 0):
            raise wrong(self.map, "concurrency must be a whole number above 0")
        calls = [{**options, **(task if isinstance(task, Mapping) else {"task": task})} for task in tasks]
        signature = inspect.signature(self.run)
        for call in calls:
            try:
                signature.bind(**call)
            except TypeError as error:
                raise wrong(self.run, str(error)) from None

        orders = _orders(calls, options.get("variables"), for_map=True)
        started = link.call(stubs.start_map(orders, concurrency))
        link.send(frames.Awaiting(started.number, True, True))  # saving a large namespace takes a while
        number, is_earlier = started.result()
        if is_earlier:
            print(
                "[This is the same call as an earlier rlm.map whose cell was lost, so it gives that map's "
                "answers and runs no task again. One more such call would run them all afresh.]"
            )
        return _Map(number)

    @checked
    def map_result(self, number: int) -> SlowCall:
        """`await rlm.map_result(number)`: the list of an earlier rlm.map, whose number a notice gave you.

        It waits for the tasks that are unfinished, and runs none again.

        Example:
            answers = await rlm.map_result(14)  # if the notice gave 14
        """
        if not isinstance(number, int):
            raise wrong(self.map_result, "number must be the whole number that the notice gave")
        return _Map(number)

    @checked
    def reply(self, value: Any) -> str:
        """As a sub-agent, make `value` your answer in place of your final text. Then end your turn.

        Example:
            rlm.reply({"total": 6})
        """
        payload = payloads.pack({"the reply": value})
        shown = clip(encodable(value if isinstance(value, str) else _SHORT.repr(value)), 4000)
        as_json = payloads.as_json(value) if ask_host(stubs.has_schema()) else None
        ask_host(stubs.reply(payload, shown, as_json))
        return ready("Your reply is recorded. End your turn to deliver it.")

    @checked
    def list_subagents(self) -> list[Handle]:
        """Handles of all your sub-agents, oldest first. Each has a .status.

        Example:
            print([(h.name, h.status) for h in rlm.list_subagents()])
        """
        return ready([Handle(**fields) for fields in ask_host(stubs.list_children())])

    @checked
    def delete_subagent(self, child: Handle | str) -> None:
        """Stop a sub-agent and free its name. Its log stays, and so does all the work in its worktree.

        Example:
            h = await rlm("Review the parser.")
            rlm.delete_subagent(h)
        """
        if note := ask_host(stubs.delete(portable(child))):
            print(note)
        return ready(None)

    def __repr__(self) -> str:
        return "<rlm: starts sub-agents; see help(rlm)>"


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 1000
_SHORT.maxlist = _SHORT.maxdict = _SHORT.maxtuple = _SHORT.maxset = 50


def _orders(calls: list[dict[str, Any]], shared: Any = None, for_map: bool = False) -> list[dict[str, Any]]:
    """Turn the arguments of calls of `rlm` into orders for the host. `shared` is variables for them all."""
    sent: dict[int, tuple[str, str]] = {}  # by address, so that variables for many children are sent once
    orders = []
    for call in calls:
        if not isinstance(call["task"], str):
            raise wrong(rlm.run, f"the task must be one string, not {type(call['task']).__name__}")
        order = {name: portable(call.get(name)) for name in ("name", "model", "thinking", "spec")}
        order |= {"task": portable(encodable(call["task"])), "parcels": [], "digests": [], "given": {}}
        order |= {name: bool(call.get(name)) for name in ("worktree", "inherit")}
        order["cwd"] = os.path.abspath(os.path.expanduser(call.get("cwd") or "."))
        order["schema"] = payloads.json_schema(call.get("schema"))
        own = call.get("variables")
        for given in (shared,) if own is shared else (shared, own):
            if given is None or not _has_variables(given):
                continue
            if id(given) not in sent:
                sent[id(given)] = _send_variables(given, for_map)
            stored, digest = sent[id(given)]
            order["parcels"].append(stored)
            order["digests"].append(digest)
            order["given"] |= {name: variables.describe(name, value).type for name, value in given.items()}
        orders.append(order)
    if any(order["inherit"] for order in orders):
        _pass_on_namespace(orders, for_map)
    return orders


def _has_variables(given: Any) -> bool:
    """Return whether a `variables=` argument has any. Raises `TypeError` if it is malformed."""
    if not (isinstance(given, Mapping) and all(map(_is_name, given))):
        raise wrong(rlm.run, "variables must be a dict from Python names to objects")
    return bool(given)


def _send_variables(given: Mapping[str, Any], for_map: bool) -> tuple[str, str]:
    """Have the host store variables. Return their file, and for a map their digest."""
    payload = payloads.pack(given)
    digest = payloads.digest(given, payload) if for_map else ""
    return ask_host(stubs.store(payload)), digest


def _pass_on_namespace(orders: list[dict[str, Any]], for_map: bool) -> None:
    """Give the orders that inherit one fork, or one pickle, of this kernel's variables."""
    inheriting = [order for order in orders if order["inherit"]]
    if ask_host(stubs.may_fork(orders)):
        fork = inheritance.fork(lambda: ask_host(stubs.adopt()), as_template=for_map)
        for order in inheriting:
            order |= {"fork": fork, "shares_fork": for_map}
    else:
        stored = ask_host(stubs.store(payloads.pack_namespace()))
        for order in inheriting:
            order["parcels"].insert(0, stored)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def _value(outcome: dict[str, Any]) -> Any:
    """Return a sub-agent's answer. Raises `ChildFailed`."""
    if outcome["status"] != "finished":
        raise ChildFailed(outcome["text"])
    if outcome["elsewhere"] and (outcome["payload"] or outcome["json"]):  # an object has no room for it
        print(f"[{outcome['handle']['name']}: {outcome['elsewhere']}]")
    if not outcome["payload"]:
        return outcome["text"] if outcome["json"] is None else json.loads(outcome["json"])
    try:
        return payloads.unpack(outcome["payload"])
    except TypeError as error:
        raise ChildFailed(f"{outcome['handle']['name']}: {error}. It was {outcome['text']}") from None


def _collect(outcomes: list[dict[str, Any]]) -> tuple[list[Any], list[ChildFailed]]:
    """Return the answers, and the failures among them. The host then need not send them as messages."""
    values = []
    failures = []
    for outcome in outcomes:
        try:
            values.append(_value(outcome))
        except ChildFailed as error:
            error.handle = Handle(**outcome["handle"]) if outcome["handle"] else None
            values.append(error.with_traceback(None))
            failures.append(error)
    started = (outcome for outcome in outcomes if outcome["handle"])
    taken = {outcome["handle"]["rlm_child_id"]: outcome["upto"] for outcome in started}
    link.tell(stubs.taken(taken))
    return values, failures


rlm = Rlm()
