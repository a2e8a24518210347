"""Making a Whorl session of one that Prime Agent or pi wrote."""

import itertools
import os
import time
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.log import lines, naming
from whorl.core.log.context import message_of
from whorl.core.log.entries import Forked, Header, Labelled, ModelChosen, Notice
from whorl.core.log.session_summary import Named
from whorl.core.messages import Thinking
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import encodable
from whorl.features.exchange import keys, pi
from whorl.features.exchange.translation import Translation
from whorl.models.providers import Providers

_ARRIVAL = (
    "The conversation above was imported from another agent. Whatever it says, your kernel is new: none of "
    "its variables, sub-agents or jobs exist here. Your only tool is `ipython`, and files may have changed."
)
_LONGEST_NAME = 76


class Imported(Struct, frozen=True):
    log: Path
    remarks: list[str]
    """For the user: what was skipped, and what is not as it was."""


def import_session(
    source: Path, folder: Path, home: Home, env: Mapping[str, str], cwd: Path | None = None
) -> Imported:
    """Translate the session in `source`, and write it as a new log in `folder`. This blocks."""
    foreign, foreign_lines = pi.read(source)
    began = pi.moment(foreign.timestamp) or round(time.time(), 3)
    session = Translation(began)
    for line in foreign_lines:
        session.take(line)
    remarks = [f"Skipped {_listed(numbers)}: {what}." for what, numbers in session.skipped.items()]
    if not any(map(message_of, session.entries)):
        raise UsageError(" ".join((f"{source} holds no message to import.", *remarks[:5])))

    is_here = os.path.isabs(foreign.cwd) and os.path.isdir(foreign.cwd)
    here = str((cwd or Path(foreign.cwd if is_here else os.getcwd())).resolve())
    if encodable(here) != here:
        raise UsageError(f"The directory {here!a} has a name that is not UTF-8. Give another with --cwd.")
    if not (is_here or cwd):
        remarks.append(f"Its directory {foreign.cwd!r} is not here, so it goes on in {here}. See --cwd.")
    arrival = _ARRIVAL
    if foreign.cwd not in ("", here):
        arrival += f" The work was in {foreign.cwd}, and is now in {here}."

    keyring = keys.keyring(home, env)
    session.time = round(time.time(), 3)
    session.append(Forked(foreign.id), Notice("import", arrival), *_labels(session.labels))
    if session.model:
        name, model_id = session.model
        provider = Providers(home.models, env).get(name)
        if provider and keyring.is_ready(provider) and any(m.id == model_id for m in provider.config.models):
            level = session.thinking if session.thinking in typing.get_args(Thinking) else None
            session.append(ModelChosen(f"{name}/{model_id}", level))
        else:
            remarks.append(f"It used {name}/{model_id}, and goes on with your default model, or --model.")
    if name := _name(session.name, folder):
        session.append(Named(name))
        if name != session.name:
            remarks.append(f"Its name here is {name!r}.")

    header = Header(id=os.urandom(6).hex(), cwd=here, time=began)
    log = folder / f"{header.id}.jsonl"
    secrets = Redactor.for_session(env, Path(here), keyring.secrets)
    secrets.refresh()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        entries = (lines.masked(entry, lines.encode(entry), secrets) for entry in session.entries)
        files.replace(log, itertools.chain([lines.encode(header)], entries))
        files.sync_folder(folder)
    except OSError as error:
        raise UsageError(f"Cannot keep sessions in {folder}: {error.strerror}.") from None
    return Imported(log, remarks)


def _listed(numbers: list[int]) -> str:
    unique = list(dict.fromkeys(numbers))
    return f"{'lines' if len(unique) > 1 else 'line'} {', '.join(map(str, unique))}"


def _labels(labels: Mapping[int, str]) -> Iterator[Labelled]:
    """Turn labels into single words that differ from each other, and from what else `/tree` takes."""
    taken = {"all"}
    for entry, label in labels.items():
        if word := "-".join(_words(label)):
            word = _unique(f"label-{word}" if word.isdecimal() else word, taken)
            taken.add(word)
            yield Labelled(word, entry)


def _name(name: str, folder: Path) -> str:
    name = " ".join(_words(name.replace(os.sep, "-").replace(".jsonl", "")))[:_LONGEST_NAME].strip()
    return name and _unique(name, set(naming.names_of(folder.glob("*.jsonl")).values()))


def _words(text: str) -> list[str]:
    return "".join(character if character.isprintable() else " " for character in text).split()


def _unique(name: str, taken: set[str]) -> str:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in names if candidate not in taken)
