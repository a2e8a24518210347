"""Running gepa, which blocks, in a thread. It decides what to try, and a `Search` does the trying."""

import asyncio
import contextlib
import importlib.util
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeVar

from whorl.core.errors import needs_extra
from whorl.lab.evolve.search import Search
from whorl.lab.evolve.search_space import Candidate
from whorl.lab.results.row import Row
from whorl.lab.results.stats import means
from whorl.lab.tasks.task import Task

T = TypeVar("T")
_Request = tuple[Callable[[], Awaitable[Any]], Future[Any]]


class _Abandoned(BaseException):
    """Ends gepa's thread. It is no `Exception`, since gepa would log that and go on."""


def require_installed() -> None:
    if importlib.util.find_spec("gepa") is None:
        raise needs_extra("whorl evolve", "lab")


async def run(search: Search) -> None:
    """Run gepa until the search stalls or raises. Given the same results, it makes the same choices again."""
    from gepa.api import optimize
    from gepa.core.adapter import EvaluationBatch

    loop = asyncio.get_running_loop()
    requests = asyncio.Queue[_Request | None]()
    over = Future[None]()

    def on_loop(work: Callable[[], Awaitable[T]]) -> T:
        answer = Future[T]()
        loop.call_soon_threadsafe(requests.put_nowait, (work, answer))
        wait([answer, over], return_when=FIRST_COMPLETED)  # type: ignore[arg-type]
        if not answer.done():
            raise _Abandoned
        return answer.result()

    class Adapter:
        def evaluate(self, batch: list[Task], candidate: Candidate, capture_traces: bool = False) -> Any:
            rows = on_loop(lambda: search.evaluate(candidate, batch))
            scores = means(rows)
            traces = [[row for row in rows if row.task == task.id] for task in batch]
            return EvaluationBatch(traces, [scores[task.id] for task in batch], traces)

        def make_reflective_dataset(self, candidate: Candidate, evaluated: Any, names: list[str]) -> Any:
            return {names[0]: [{"rows": [row for rows in evaluated.trajectories for row in rows]}]}

        def propose_new_texts(self, candidate: Candidate, dataset: Any, names: list[str]) -> Candidate:
            rows = dataset[names[0]][0]["rows"]
            return on_loop(lambda: search.propose(candidate, names[0], rows))

        def log(self, message: str) -> None:
            """The search reports its own progress."""

    def select(state: object, traces: list[list[Row]], *_: object) -> list[str]:
        return [search.choose([row for rows in traces for row in rows])]

    def optimise() -> None:
        adapter: Any = Adapter()
        try:
            with contextlib.suppress(_Abandoned):
                optimize(
                    search.space.seed,
                    search.splits.train,
                    search.splits.validation,
                    adapter=adapter,
                    logger=adapter,
                    module_selector=select,  # type: ignore[arg-type]
                    stop_callbacks=lambda _: search.has_stalled(),
                    reflection_minibatch_size=search.budget.options.batch,
                    skip_perfect_score=False,  # its test takes any score above 1 for perfect
                    track_best_outputs=False,
                    seed=search.budget.options.seed,
                )
        finally:
            loop.call_soon_threadsafe(requests.put_nowait, None)

    thread = loop.run_in_executor(None, optimise)
    try:
        while request := await requests.get():
            work, answer = request
            answer.set_result(await work())
    finally:
        over.set_result(None)
        await thread
