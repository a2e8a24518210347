"""ARC-AGI-3: a task for each game in a folder."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from whorl.core import jsonfile
from whorl.core.errors import UsageError
from whorl.core.settings import Positive, Words
from whorl.lab.environments.game import installed
from whorl.lab.tasks.hosted import Common, examine, files_of
from whorl.lab.tasks.task import Task


class Options(Common, frozen=True):
    path: str
    seed: int = 0


class _Metadata(Struct, omit_defaults=True):
    game_id: Words
    baseline_actions: Annotated[list[Positive], Meta(min_length=1)]
    class_name: str | None = None


def load(options: Options, base: Path) -> list[Task]:
    if sys.version_info < (3, 12):
        raise UsageError("ARC's toolkit needs Python 3.12 or later. Install Whorl with [arc] under that.")
    installed("arc_agi", "arc")
    root = (base / os.path.expanduser(options.path)).resolve(strict=True)
    if not (found := sorted(root.rglob("metadata.json"))):
        raise UsageError(f"{root} holds no game: there is no metadata.json in it or below it.")
    return [_read(each, root, options) for each in found]


def _read(path: Path, root: Path, options: Options) -> Task:
    game = jsonfile.convert(jsonfile.read_object(path), _Metadata, str(path))
    # Written anew, since the toolkit takes no BOM, and the time of a download is no part of a task.
    essentials = {name: getattr(game, name) for name in _Metadata.__struct_fields__}
    files = files_of(path.parent) | {path.name: json.dumps(essentials).encode()}
    recipe = options.recipe("arc", files, game=game.game_id, seed=options.seed, human=game.baseline_actions)
    about = examine(recipe, f"The game in {path.parent}")
    sources = {each.resolve() for each in path.parent.rglob("*") if each.is_symlink()}
    return options.task(game.game_id, recipe, about, [root, *sources])
