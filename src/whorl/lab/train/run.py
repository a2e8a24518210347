"""A whole run: check, train, merge, and compare the two models on the held-out tasks."""

import asyncio
import contextlib
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from whorl.core.errors import UsageError, needs_extra
from whorl.core.home import Home
from whorl.core.text import count, duration
from whorl.features.learning.harness import flattened
from whorl.lab import splits
from whorl.lab.config import Study
from whorl.lab.results import report
from whorl.lab.results.clusters import Clusters
from whorl.lab.results.comparison import Comparison, paired
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row
from whorl.lab.rollouts import progress
from whorl.lab.rollouts.hiding import paths_to_hide, scratch_root_for
from whorl.lab.rollouts.manifest import skills_digest
from whorl.lab.rollouts.runner import Lab
from whorl.lab.tasks.task import Task, digest_of
from whorl.lab.train import options, original
from whorl.lab.train.card import Card, card_of
from whorl.lab.train.folder import Step, TrainingFolder
from whorl.lab.train.groups import Groups

_EXTRA = ("torch", "trl", "peft", "transformers", "datasets")
_NO_SIGNAL = "No group's rewards ever differed, so the model learned nothing. Try easier or harder tasks."
_QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "TRL_EXPERIMENTAL_SILENCE": "1",
}


class Trained(Struct, frozen=True):
    model: str
    base: str
    steps: list[Step]
    held_out: Comparison

    def text(self) -> str:
        lines = [] if any(step.tokens for step in self.steps) else [_NO_SIGNAL]
        lines.append(f"On the held-out tasks, after {count(len(self.steps), 'step')}:")
        return "\n".join((*lines, self.held_out.text(), f"Run it with --model {self.model}"))


def train(study: Study, folder: TrainingFolder, home: Home) -> Trained:
    """Train a study's model, and test it. TRL owns the main thread, so the event loop runs only in waits."""
    chosen = options.read(study)
    split = splits.divide(study, folder.path)
    tasks = [*split.train, *split.validation]
    env = dict(os.environ)
    if chosen.reply_tokens:
        env["LLAMA_ARG_N_PREDICT"] = str(chosen.reply_tokens)
    os.environ.update(_QUIET)
    with asyncio.Runner() as loop, _opened(loop, home, env) as lab:
        original.check_name(study.config.model.id, lab)
        study = loop.run(lab.checked(study))
        base = study.config.model.id
        harness = lab.starting_harness(study)
        _check_unseen(split.test, flattened.learned_from(flattened.decode(harness)), "the harness")
        name = base.removeprefix("local/")
        if os.path.isabs(name):  # so it can be refused with no extra
            _check_unseen(split.test, card_of(loop.run(original.weights(base))).learned_from, name)
            if Path(name).resolve().is_relative_to(folder.path):
                raise UsageError(f"{folder.path} holds the model to train. Give another --out.")
        if not all(map(importlib.util.find_spec, _EXTRA)):
            raise needs_extra("Training", "train")
        weights = loop.run(original.weights(base))
        earlier = card_of(weights)
        _check_unseen(split.test, earlier.learned_from, base)
        card = earlier.trained(base, tasks, harness, chosen)
        with folder.opened(_record(study, card, weights, env), chosen.steps):
            loop.run(lab.warm_up(study))
            loop.run(original.check_runs(base, lab))
            splits.remember(split, folder.path)
            if not folder.model.exists():
                from whorl.lab.train import grpo

                if folder.done < chosen.steps:
                    progress.say(f"Training on {grpo.device()}, from step {folder.done + 1}.")
                    with scratch_root_for(folder.path) as scratch_root:
                        groups = Groups(lab, study, harness, chosen.group, folder.path, scratch_root)
                        grpo.train(
                            weights,
                            options.schedule(tasks, chosen),
                            chosen,
                            folder,
                            lambda *given: loop.run(groups.play(*given)),
                            lambda step: progress.say(_line(step, chosen.steps)),
                        )
                with folder.writing_model(card) as partial:
                    grpo.merge(weights, folder.checkpoint, partial)
            trained = f"local/{folder.model}"
            before, after = (
                loop.run(_evaluate(lab, study.with_model(model), split.test, harness, folder.path / out))
                for out, model in (("before", base), ("after", trained))
            )
            comparison = paired(before, after, Clusters.of(split.test), study.config.run.margin)
            return Trained(trained, base, folder.steps(), comparison)


@contextlib.contextmanager
def _opened(loop: asyncio.Runner, home: Home, env: dict[str, str]) -> Iterator[Lab]:
    stack = contextlib.AsyncExitStack()
    try:
        yield loop.run(stack.enter_async_context(Lab.opened(home, env)))
    finally:
        loop.run(stack.aclose())


def _check_unseen(test: list[Task], marks: set[str], learner: str) -> None:
    for task in test:
        if not marks.isdisjoint(task.marks):
            raise UsageError(f"The splits overlap: {task.id} is in test, and {learner} has learned from it.")


def _record(study: Study, card: Card, weights: Path, env: dict[str, str]) -> dict[str, Any]:
    """Return what must not change while a run is stopped, under the names that a refusal gives."""
    config = study.config
    parts = sorted(weights.glob("*.safetensors"))
    return {
        "[model]": config.model,
        "weights": digest_of(*((part.stat().st_size, part.stat().st_mtime_ns) for part in parts)),
        "harness": card.harness,
        "[agent]": config.agent,
        "skills": skills_digest(study),
        "[limits]": config.limits,
        "isolate": config.run.isolate,
        "grader_seconds": config.run.grader_seconds,
        "[train]": {name: value for name, value in card.train.items() if name != "steps"},
        "LLAMA_ARG_*": {name: env.get(f"LLAMA_ARG_{name}") for name in ("N_PREDICT", "CTX_SIZE")},
        "tasks": card.tasks,
    }


async def _evaluate(lab: Lab, study: Study, test: list[Task], harness: bytes, out: Path) -> list[Row]:
    hidden = paths_to_hide(study, str(out.parent))
    progress.say(f"Evaluating {study.config.model.id} on {count(len(test), 'held-out task')}.")
    await lab.warm_up(study)
    # The embedded runtime answers one call at a time, and a rollout's clock would run while it queued.
    config = replace(study.config, run=replace(study.config.run, parallel=1))
    with progress.bar() as on_row:
        rows = await lab.evaluate(
            replace(study, config=config, tasks=test), out, harness, on_row, also_hidden=hidden
        )
    report.write(ResultsFolder(out))
    return rows


def _line(step: Step, steps: int) -> str:
    left_out = f", {step.left_out} left out for a harness failure or an outage" if step.left_out else ""
    return (
        f"[step {step.step}/{steps}] reward {step.reward:.3f} over {step.rollouts} rollouts{left_out}, "
        f"{count(step.tokens, 'token')} trained on, {duration(step.seconds)}"
    )
