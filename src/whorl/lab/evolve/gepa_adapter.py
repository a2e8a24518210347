"""gepa, which blocks, run beside the event loop. It decides what to try, and a `Search` does the trying."""

import asyncio
import contextlib
import importlib.util
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TYPE_CHECKING, Any, TypeVar

from whorl.core.errors import needs_extra
from whorl.lab.evolve.search_space import Candidate
from whorl.lab.results.row import Row
from whorl.lab.results.stats import means
from whorl.lab.tasks.task import Task

if TYPE_CHECKING:
    from whorl.lab.evolve.search import Search

T = TypeVar("T")
_Errand = tuple[Callable[[], Awaitable[Any]], Future[Any]]


class _Abandoned(BaseException):
    """gepa logs a proposer's `Exception`, and goes on."""


def require() -> None:
    if importlib.util.find_spec("gepa") is None:
        raise needs_extra("whorl evolve", "lab")


async def drive(search: "Search", train: list[Task], validation: list[Task], batch: int, seed: int) -> None:
    """Until the search has stalled, or raises. Given the same results, gepa makes the same choices again."""
    from gepa.api import optimize
    from gepa.core.adapter import EvaluationBatch

    loop, errands = asyncio.get_running_loop(), asyncio.Queue[_Errand | None]()
    over = Future[None]()

    def ask(work: Callable[[], Awaitable[T]]) -> T:
        loop.call_soon_threadsafe(errands.put_nowait, (work, answer := Future[T]()))
        wait([answer, over], return_when=FIRST_COMPLETED)  # type: ignore[arg-type]
        if not answer.done():
            raise _Abandoned
        return answer.result()

    class Adapter:
        def evaluate(self, batch: list[Task], candidate: Candidate, capture_traces: bool = False) -> Any:
            rows = ask(lambda: search.evaluate(candidate, batch))
            scores, own = means(rows), [[row for row in rows if row.task == each.id] for each in batch]
            return EvaluationBatch(own, [scores[each.id] for each in batch], own)

        def make_reflective_dataset(self, candidate: Candidate, evaluated: Any, names: list[str]) -> Any:
            return {name: [{"rows": rows} for rows in evaluated.trajectories] for name in names}

        def propose_new_texts(
            self,
            candidate: Candidate,
            data: Mapping[str, Sequence[Mapping[str, list[Row]]]],
            names: list[str],
        ) -> Candidate:
            rows = [row for record in data[names[0]] for row in record["rows"]]
            return ask(lambda: search.propose(candidate, names[0], rows))

        def log(self, message: str) -> None:
            """The search reports its own progress."""

    def select(state: object, traces: list[list[Row]], *_: object) -> list[str]:
        return [search.choose([row for rows in traces for row in rows])]

    def optimise() -> None:
        adapter: Any = Adapter()
        try:
            with contextlib.suppress(_Abandoned):
                optimize(
                    search.seed,
                    train,
                    validation,
                    adapter=adapter,
                    logger=adapter,
                    module_selector=select,  # type: ignore[arg-type]
                    stop_callbacks=lambda _: search.has_stalled(),
                    reflection_minibatch_size=batch,
                    skip_perfect_score=False,  # its test takes any score above 1 for perfect
                    track_best_outputs=False,
                    seed=seed,
                )
        finally:
            loop.call_soon_threadsafe(errands.put_nowait, None)

    thread = loop.run_in_executor(None, optimise)
    try:
        while errand := await errands.get():
            errand[1].set_result(await errand[0]())
    finally:
        over.set_result(None)
        await thread
