"""OBLIQ-Bench (Tchuindjo et al., 2026): rank documents by a likeness that their words do not show."""

import dataclasses
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from whorl.core import jsonfile
from whorl.core.errors import UsageError
from whorl.core.text import encodable
from whorl.lab.tasks import rows, sources
from whorl.lab.tasks.questions import ANSWER_FILE, Key, Packed, Question
from whorl.lab.tasks.rows import Text
from whorl.lab.tasks.task import Task, digest_of

_SUBSETS = {
    "math": ("analogues", "are solved by the same key idea as this problem, whatever their topic"),
    "writing": ("analogues", "are by the author of this passage, whatever their topic"),
    "twitter": ("descriptive", "fit this description"),
    "wildchat": ("descriptive", "fit this description"),
    "congress": ("tip-of-tongue", "best fit this recollection"),
}
"""Each one's folder on the hub, and what makes a document relevant."""
_EXCLUSIONS = "per_query_excluded_ids"
_PROMPT = """`context` maps the id of each document to its text. Find the documents that {}:

{}

Rank up to 100, the best first; the first 10 decide the score. Give one id a line and nothing else, \
in your final message or in the file {}, which is then marked in its place."""


class Options(sources.Source, frozen=True):
    subset: Literal["math", "writing", "twitter", "wildchat", "congress"] = "math"
    judgments: Literal["gold", "pooled"] = "gold"


class _Entry(Struct, rename={"id": "_id"}):
    id: Text | int
    text: str


class _Judgment(Struct):
    query_id: Text | int
    corpus_id: Text | int
    score: Annotated[int, Meta(ge=0, le=1000)]


@dataclass(frozen=True)
class Ranking:
    gains: dict[str, int]
    """How relevant each relevant document is."""
    excluded: tuple[str, ...] = ()
    known: Collection[str] = ()
    """The ids that may be ranked, which only a rollout holds."""

    def mark(self, answer: str, details: dict[str, Any]) -> float:
        gains = [self.gains.get(document, 0) for document in dict.fromkeys(self._ids_in(answer))]
        ideal = sorted(self.gains.values(), reverse=True)
        details |= {f"ndcg@{k}": _discounted_gain(gains[:k]) / _discounted_gain(ideal[:k]) for k in (10, 50)}
        details |= {f"recall@{k}": sum(map(bool, gains[:k])) / len(ideal) for k in (10, 50, 100)}
        return float(details["ndcg@10"])

    def reference(self) -> str:
        return "\n".join(sorted(self.gains, key=lambda document: -self.gains[document]))

    def _ids_in(self, answer: str) -> Iterator[str]:
        """Yield the known ids in an answer: one a line, in a list or not, or with commas between."""
        for line in map(str.strip, answer.split("\n")):
            parts = re.sub(r"^(?:\d+[.)]|[-*])\s+", "", line).split(",")
            names = [line] if line in self.known else [part.strip(" \t[]\"'`*") for part in parts]
            yield from (name for name in names if name in self.known)


@dataclass(frozen=True, kw_only=True)
class Query(Question):
    key: Ranking

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "start_digest", digest_of(self.start_digest, self.key.excluded))

    def unpack(self) -> tuple[object, Key]:
        documents = json.loads(self.context.text())
        for name in self.key.excluded:
            documents.pop(name, None)
        return documents, dataclasses.replace(self.key, known=documents.keys())


def load(options: Options, base: Path) -> list[Task]:
    family, relevance = _SUBSETS[options.subset]
    folders = ("corpus", "queries+qrels")
    patterns = [f"{top}{folder}/*" for top in (f"{family}/{options.subset}/", "") for folder in folders]
    found = sources.find(options, base, "dianetc/OBLIQ-Bench", *patterns)
    files = {file.stem: file for file in found.files if file.suffix.lower() in rows.SUFFIXES}
    qrels = "qrels_pool" if options.judgments == "pooled" else "qrels"
    if missing := [name for name in ("corpus", "queries", qrels) if name not in files]:
        raise UsageError(
            f"{options.path or options.subset} has no file named {missing[0]}. "
            f"It should be a folder with corpus.jsonl, queries.jsonl and {qrels}.tsv."
        )
    known = set[str]()
    corpus = Packed.of(_as_json(files["corpus"], known))
    queries = list(rows.named(rows.read([files["queries"]], _Entry)))
    gains = _gains(files[qrels], known)
    exclusions = {}
    if path := files.get(_EXCLUSIONS):
        exclusions = jsonfile.convert(jsonfile.read_object(path), dict[str, list[str | int]], str(path))
    tasks: list[Task] = []
    for place, name, query in queries:
        excluded = tuple(sorted(map(str, exclusions.get(name, ()))))
        if not query.text.strip():
            raise UsageError(f"{place}: the query is empty.")
        if not gains[name].keys() - excluded:
            raise UsageError(f"{place}: {files[qrels].name} has no relevant document for {name!r}.")
        tasks.append(
            Query(
                id=name,
                prompt=_PROMPT.format(relevance, encodable(query.text).strip(), ANSWER_FILE),
                context=corpus,
                key=Ranking(dict(sorted(gains[name].items())), excluded),
                takes_file=True,
                hidden=found.hidden,
            )
        )
    return tasks


def _as_json(path: Path, known: set[str]) -> Iterator[str]:
    """Yield the corpus as the parts of one JSON object, and add each id to `known`."""
    for _, name, document in rows.named(rows.read([path], _Entry)):
        yield ("," if known else "{") + json.dumps({name: document.text}, ensure_ascii=False)[1:-1]
        known.add(name)
    yield "}"


def _gains(path: Path, known: set[str]) -> defaultdict[str, dict[str, int]]:
    gains: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for place, row in rows.read([path], _Judgment):
        document = str(row.corpus_id)
        if document not in known:
            raise UsageError(f"{place}: the corpus has no document {document!r}.")
        if row.score:
            gains[str(row.query_id)][document] = row.score
    return gains


def _discounted_gain(gains: Iterable[int]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
