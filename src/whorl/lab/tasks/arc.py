"""ARC-AGI-3: a task for each game in a folder."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from whorl.core import jsonfile
from whorl.core.errors import UsageError
from whorl.core.settings import Positive, Words
from whorl.lab.environments.game import installed
from whorl.lab.tasks.hosted import GameOptions, describe_game, files_of
from whorl.lab.tasks.task import Task


class Options(GameOptions, frozen=True):
    path: str
    seed: int = 0


class _Metadata(Struct):
    game_id: Words
    baseline_actions: Annotated[list[Positive], Meta(min_length=1)]
    class_name: str | None = None


def load(options: Options, base: Path) -> list[Task]:
    if sys.version_info < (3, 12):
        raise UsageError("ARC's toolkit needs Python 3.12 or later. Install Whorl with [arc] under that.")
    installed("arc_agi", "arc")
    root = (base / os.path.expanduser(options.path)).resolve(strict=True)
    found = sorted(root.rglob("metadata.json"))
    if not found:
        raise UsageError(f"{root} holds no game: there is no metadata.json in it or below it.")
    return [_read(path, root, options) for path in found]


def _read(path: Path, root: Path, options: Options) -> Task:
    game = jsonfile.convert(jsonfile.read_object(path), _Metadata, str(path))
    # Written anew, since the toolkit takes no BOM, and the time of a download is no part of a task.
    files = files_of(path.parent) | {path.name: json.dumps(asdict(game)).encode()}
    recipe = options.recipe("arc", files, game=game.game_id, seed=options.seed, human=game.baseline_actions)
    about = describe_game(recipe, f"The game in {path.parent}")
    sources = {link.resolve() for link in path.parent.rglob("*") if link.is_symlink()}
    return options.task(game.game_id, recipe, about, [root, *sources])
