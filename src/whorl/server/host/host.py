"""The registry of live sessions, and what they share: the zygote, connections and embedded models."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.context_size import ProviderCount
from whorl.agent.feature import Feature
from whorl.agent.inbox import Queue
from whorl.agent.state import kernel_code_of
from whorl.agent.storage import StorageRole
from whorl.agent.turn import Turn
from whorl.core import moved_folders, settings, trust
from whorl.core.clock import Clock
from whorl.core.errors import UsageError
from whorl.core.home import Home, project_root
from whorl.core.log import forking, naming, session_summary
from whorl.core.log.context import Context
from whorl.core.log.entries import Header, ModelChosen, Moved, Notice, Opened
from whorl.core.log.fold import Fold
from whorl.core.log.plans import Planning, PlanState
from whorl.core.log.session_summary import SessionSummary
from whorl.core.log.spend import OpenCalls, Spend
from whorl.core.log.store import Log
from whorl.core.search_paths import without_projects
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import encodable
from whorl.features.attempts.rounds import AttemptsAsked
from whorl.features.worktrees import checkout, storage
from whorl.kernel.zygote import Zygote
from whorl.models.catalog import Catalog
from whorl.models.embedded.servers import LocalServers
from whorl.models.naming import split_thinking
from whorl.models.transport import Transport
from whorl.server.host import deletion, moving, plugins, session_logs
from whorl.server.host.answers import Answers
from whorl.server.host.feature_list import FEATURES
from whorl.server.host.open_request import Flags, OpenRequest
from whorl.server.host.session import Session

_ONE_SHOT_OUTAGE = 1800.0
_FOLDS: list[type[Fold]] = [Context, Turn, ProviderCount, Flags, Spend, OpenCalls, SessionSummary, Answers]


class Host:
    """Opens sessions from their logs, and unloads them."""

    def __init__(
        self,
        home: Home,
        clock: Clock | None = None,
        features: Sequence[type[Feature]] = FEATURES,
        lender: "Host | None" = None,
        local: LocalServers | None = None,
    ) -> None:
        """With a `lender`, use its zygotes, connections and embedded models, and leave them open."""
        home.create()
        self.home = home
        self.clock = clock or Clock()
        self.sessions: dict[str, Session] = {}
        self._built_in = features
        self._storage = [kind for kind in features if issubclass(kind, StorageRole)]
        self._lender = lender
        preloads = list(kernel_code_of(features))
        self._zygotes: dict[bool, Zygote] = (
            lender._zygotes if lender else {fork: Zygote(fork, preloads) for fork in (True, False)}
        )
        self._transport: Transport = lender._transport if lender else Transport()
        self.local: LocalServers = local or (lender.local if lender else LocalServers(home.weights))
        self._created: set[str] = set()

    async def open(self, request: OpenRequest) -> Session:
        """Load or create a session. It does no work until it is sent something. Raises `UsageError`."""
        clock = Clock.from_environment(request.env) if "WHORL_CLOCK" in request.env else self.clock
        features, problems = await asyncio.to_thread(plugins.added_to, self._built_in)
        log = await asyncio.to_thread(self._open_log, request, features, clock)
        try:
            if log.header.lineage:
                raise UsageError(
                    f"{log.path} is a sub-agent's log. Continue its root, or copy it with --fork."
                )
            if twin := self.sessions.get(log.header.id):
                raise UsageError(f"{log.path} is a copy of {twin.agent.log.path}, which is open. Use --fork.")
            session_logs.note_folder(self.home, log.path.parent)
            session = Session(await self._make_agent(log, request, features, problems, clock), request)
        except BaseException:
            await self._release(log, keep=log.header.id not in self._created)
            raise
        self.sessions[session.id] = session
        return session

    async def unload(self, session: Session, for_now: bool = False) -> None:
        """Close a session. An unlisted or unused one is deleted, unless it is only unloaded `for_now`."""
        if self.sessions.pop(session.id, None):
            log = session.agent.log
            is_unused = session.id in self._created and not (
                log.fold(Queue).recent_keys
                or log.fold(Context).past
                or log.fold(SessionSummary).schedule_state.schedules
            )
            await session.agent.close()
            await self._release(log, keep=for_now or not (session.unlisted or is_unused))

    async def close(self) -> None:
        await asyncio.gather(*(self.unload(session) for session in list(self.sessions.values())))
        if self._lender is None:
            zygotes = (zygote.close() for zygote in self._zygotes.values())
            await asyncio.gather(*zygotes, self._transport.close(), self.local.close())

    async def free_withdrawn(self, folder: Path) -> dict[str, list[str]]:
        """Finish deleting the withdrawn sessions of a folder. Return what was kept of each, as sentences."""
        at_work = [session.agent.cwd for session in self.sessions.values() if session.is_occupied]
        return await asyncio.to_thread(deletion.free, self.home, folder, self._storage, at_work, time.time())

    def remove_worktree(self, log: Path) -> list[str]:
        """Remove an unloaded session's own worktree, and return notes on what was kept. This blocks."""
        others = [other for other in session_logs.all_logs(self.home) if other != log]
        loaded = [session.agent.log.path for session in list(self.sessions.values())]
        return storage.remove_own_worktree(log, others, loaded)

    def catalog(self, env: Mapping[str, str], idle_timeout: float = 300) -> Catalog:
        return Catalog(self.home, env, self._transport, self.local, idle_timeout)

    def locate(self, request: OpenRequest, others: Sequence[Path] = ()) -> Path | None:
        """Return the log that a request continues, if any, looking among `others` too. This blocks."""
        cwd, folder = self._cwd_and_folder(request)
        if request.resume is not None:
            return session_logs.find(folder, request.resume, cwd, others)
        if request.latest:
            return session_logs.latest(folder, cwd)
        made = (self.home.unlisted.resolve() if request.unlisted else folder) / f"{request.id}.jsonl"
        return made if request.id and os.path.exists(made) else None

    def _cwd_and_folder(self, request: OpenRequest) -> tuple[Path, Path]:
        cwd = _directory(request.cwd, "The directory")
        return cwd, (cwd / os.path.expanduser(request.session_dir or self.home.sessions)).resolve()

    def _open_log(self, request: OpenRequest, features: plugins.Features, clock: Clock) -> Log:
        cwd, folder = self._cwd_and_folder(request)
        folds = _FOLDS + [fold for feature in features for fold in feature.folds]
        if path := self.locate(request):
            return Log(path, folds, clock)
        if request.fork is not None:
            original = session_logs.find(folder, request.fork, cwd)
            path = forking.fork(original, folder, clock.now(), name=request.id)
            self._created.add(path.stem)
            return Log(path, folds, clock)
        if request.unlisted:
            folder = self.home.unlisted.resolve()
            deletion.withdraw_abandoned(folder)
        header = Header(id=request.id or os.urandom(6).hex(), cwd=str(cwd), time=round(clock.now(), 3))
        try:
            log = Log.create(folder / f"{header.id}.jsonl", header, folds, clock)
        except OSError as error:
            raise UsageError(f"Cannot keep sessions in {folder}: {error.strerror}.") from None
        self._created.add(header.id)
        return log

    async def _find_directory(self, log: Log, request: OpenRequest) -> Path:
        """Return the session's directory, and record that it has moved if it has."""
        location = log.fold(SessionSummary).location
        old = location.directory(log.header)
        new = moving.destination(log.header, location, request)
        if new is None:
            advice = f" If it was moved, go there and run `whorl -r {log.header.id} --cwd .`"
            return _directory(old, "The session's directory", advice)
        new = _directory(str(new), "The session's directory")
        await asyncio.to_thread(moving.bring_along, self.home, log.header, location, new, self._storage)
        news = f"The session's directory has moved from {old} to {new}."
        log.append(Moved(old, str(new)), Notice("moved", f"{news} Variables may still hold the old path."))
        log.problems.append(news)
        return new

    async def _make_agent(
        self,
        log: Log,
        request: OpenRequest,
        features: plugins.Features,
        problems: Sequence[str],
        clock: Clock,
    ) -> Agent:
        cwd = await self._find_directory(log, request)
        flags = settings.combine(log.fold(Flags).values, request.flags)
        chosen = settings.load(self.home, cwd, flags, log.problems.append)
        models = self.catalog(without_projects(request.env, cwd), chosen.stream_idle_timeout)
        for owner, key in request.keys.items():
            models.give(owner, key)
        context = log.fold(Context)
        if request.model or request.provider:
            name, provider = request.model, request.provider
        elif context.model:
            name, provider = context.model, None
        else:
            name, provider = chosen.default_model, chosen.default_provider
        name, level = split_thinking(name)
        model = await models.choose(name, provider, Path(request.cwd), request.api_key)
        if chosen.max_cost is not None and not models.is_priced(model):
            await models.read_list(model)
        thinking = request.thinking or level or context.thinking or chosen.default_thinking_level
        if chosen.fallback_model:
            fallback, level = split_thinking(chosen.fallback_model)
            fallback = await models.choose(fallback, None, Path(request.cwd))
            chosen = replace(chosen, fallback_model=f"{fallback}:{level}" if level else fallback)
        for name in chosen.attempts_models if request.attempts else ():  # to refuse a wrong one now
            await models.choose(split_thinking(name)[0], None, Path(request.cwd))
        if request.one_shot and chosen.max_outage is None:
            chosen = replace(chosen, max_outage=_ONE_SHOT_OUTAGE)
        if request.plan and chosen.sandbox == "off":
            raise UsageError("--plan needs the sandbox, which is off. Add --sandbox workspace.")
        log.problems += [*problems, *models.problems(model)]
        settings_files = (self.home.settings, trust.settings_of(project_root(cwd)))
        log.secrets = await Redactor.open(request.env, cwd, models.secrets, settings_files)
        if request.name is not None and request.name != log.fold(SessionSummary).name:
            await naming.rename(log.path, request.name, log)
        env = request.env
        if request.worktree or log.fold(SessionSummary).location.made:
            made = await checkout.prepare(log, self.home, cwd, env)
            env, chosen = await asyncio.to_thread(checkout.redirected, made, cwd, env, chosen)
            users_secrets = log.secrets.known
            log.secrets = await Redactor.open(env, Path(made.cwd), models.secrets, settings_files)
            log.secrets.add(*users_secrets)
        log.append(Opened(request.flags, moved_folders.identity(cwd)))
        if request.model or (model, thinking) != (context.model, context.thinking):
            log.append(ModelChosen(model, thinking))
        if request.plan and not log.fold(PlanState).is_on:
            log.append(Planning(True))
        if request.attempts:
            log.append(AttemptsAsked(request.attempts))
        zygote = self._zygotes[chosen.fork_kernels]
        zygote.start_soon()
        return Agent(
            log=log,
            feature_classes=features,
            loaded_sessions=lambda: [session.agent for session in self.sessions.values()],
            session_logs=lambda: session_logs.all_logs(self.home),
            settings=chosen,
            env=env,
            home=self.home,
            models=models,
            zygote=zygote,
            clock=clock,
            umask=request.umask,
            process_limits=request.limits,
            one_shot=request.one_shot,
            can_ask=request.answers_questions or not request.one_shot,
            mcp_servers=request.mcp_servers,
        )

    async def _release(self, log: Log, keep: bool) -> None:
        """Close a log, and either delete its session or save its summary."""
        self._created.discard(log.header.id)
        await log.close()
        if not keep:
            await asyncio.to_thread(deletion.withdraw, log.path)
            await self.free_withdrawn(log.path.parent)
        elif log.is_synced:
            await asyncio.to_thread(session_summary.save, log.path, log.size, log.fold(SessionSummary))


def _directory(path: str, label: str, advice: str = "") -> Path:
    if not os.path.isdir(path):
        problem = "is not a directory" if os.path.exists(path) else "does not exist"
        raise UsageError(f"{label} {path} {problem}.{advice}")
    if encodable(path) != path:
        raise UsageError(f"{label} {path!a} has a name that is not UTF-8.")
    return Path(path).resolve()
