"""Reading the rows of data files one at a time, with errors that say where a bad one is."""

import csv
import importlib
import itertools
import json
import mmap
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TextIO, TypeVar

import msgspec

from whorl.core import jsonfile, size_limits
from whorl.core.errors import UsageError, needs_extra, suggest
from whorl.core.text import clip, decode, encoding_of

T = TypeVar("T", bound=msgspec.Struct)

Text = Annotated[str, msgspec.Meta(min_length=1)]
Where = dict[str, str | int | list[str | int]]
"""For each column, the value or the values that a row must have."""
Placed = Iterator[tuple[str, T]]
"""Rows, each after its place, such as `a.jsonl, line 3`."""

SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv")
_BLOCK = 256 << 10
_MOST_ABOVE_HEADER = 20
_BETWEEN = re.compile(rb"[\s,]*")
_BEFORE_FIRST = re.compile(rb"\s*\[\s*")


def read(paths: list[Path], kind: type[T], where: Where | None = None) -> Placed[T]:
    """Yield each row of the files that `where` selects, as a `kind`, with its place."""
    wanted = {
        column: set(map(str, value if isinstance(value, list) else [value]))
        for column, value in (where or {}).items()
    }
    names = {_column_name(name): name for name in (*kind.__struct_encode_fields__, *wanted)}
    is_empty = True
    for path in paths:
        try:
            for place, row in _rows(path, kind.__struct_encode_fields__, wanted):
                if not isinstance(row, dict):
                    raise UsageError(f"{place}: a row must be an object, between braces.")
                row = _with_known_names(row, names)
                if _matches(place, row, wanted):
                    is_empty = False
                    yield place, _converted(place, row, kind)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    if is_empty:
        conditions = [f"{name} = {' or '.join(sorted(values))}" for name, values in wanted.items()]
        which = f" with {' and '.join(conditions)}" if conditions else ""
        source = paths[0].parent if len(paths) > 1 else paths[0]
        raise UsageError(f"{source} has no row{which}.")


def named(rows: Placed[T]) -> Iterator[tuple[str, str, T]]:
    """Yield the place, name and value of each row. Its name is its `id`, or else its number."""
    seen: dict[str, str] = {}
    for number, (place, row) in enumerate(rows, 1):
        given = getattr(row, "id", None)
        name = str(number if given is None else given)
        if name in seen:
            raise UsageError(f"{place}: the id {name!r} is also that of {seen[name]}.")
        seen[name] = place
        yield place, name, row


def lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the place and text of each line that is not blank."""
    with _open_text(path) as file:
        yield from ((f"{path}, line {n}", line) for n, line in enumerate(file, 1) if not line.isspace())


def library(name: str, purpose: str) -> ModuleType:
    """Import a library of the extra `lab`, or say that `purpose` needs it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise needs_extra(purpose, "lab") from None


def _matches(place: str, row: Mapping[str, Any], wanted: Mapping[str, set[str]]) -> bool:
    for column in wanted.keys() - row.keys():
        raise UsageError(f"{place}: there is no column {column!r} to choose by.{suggest(column, row)}")
    return all(str(row[column]) in values for column, values in wanted.items())


def _with_known_names(row: dict[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Add each value under the known name that its key spells in another way, as `Answer` does."""
    return {names.get(_column_name(key), key): value for key, value in row.items()} | row


def _converted(place: str, row: dict[str, Any], kind: type[T]) -> T:
    try:
        return jsonfile.convert(row, kind, place)
    except jsonfile.Mismatch as error:
        if row and "missing required field" in error.problem:
            raise UsageError(f"{error} Its columns are {clip(', '.join(row), 300)}.") from None
        raise


def _rows(path: Path, columns: Iterable[str], wanted: Mapping[str, set[str]]) -> Iterator[tuple[str, Any]]:
    with size_limits.open_file(path) as file:
        head = file.read(8192)
    if head.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
        return _parquet(path, columns, wanted)
    if path.suffix.lower() in (".csv", ".tsv"):
        return _table(path, [*columns, *wanted])
    codec = _encoding(path)
    if head.decode(codec or "utf-8", "ignore").lstrip().startswith("["):
        return _array(path, codec)
    return ((place, _parsed(place, line)) for place, line in lines(path))


def _encoding(path: Path) -> str | None:
    """Return the encoding of a file that may not fit in memory, from its first block that is not ASCII."""
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            if not block.isascii():
                return encoding_of(block)
        file.seek(0)
        return encoding_of(file.read(_BLOCK))


def _open_text(path: Path) -> TextIO:
    codec = _encoding(path)
    if not codec:
        raise UsageError(f"{path} is not text. If it is compressed, unpack it.")
    return path.open(encoding=codec, errors="replace")


def _parsed(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        problem = getattr(error, "msg", error)
        raise UsageError(f"{place}: this is not a row of JSON: {problem}.") from None


def _array(path: Path, codec: str | None) -> Iterator[tuple[str, Any]]:
    """Yield the rows of a JSON array. The file is mapped, and only one row at a time becomes objects."""
    with path.open("rb") as file:
        if codec in ("utf-8", "utf-8-sig"):
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            data = data[len("".encode(codec)) :]  # past its BOM
        else:
            data = memoryview(decode(file.read()).encode())
    try:
        items = msgspec.json.decode(data, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r" \(byte (\d+)\)", str(error))
        line = bytes(data[: int(byte[1]) if byte else None]).count(b"\n") + 1
        raise UsageError(f"{path}, line {line}: {str(error).partition(' (byte')[0]}.") from None
    line = 1
    start = end = 0
    for number, item in enumerate(items, 1):
        gap = (_BETWEEN if end else _BEFORE_FIRST).match(data, end)
        assert gap
        line += bytes(data[start : gap.end()]).count(b"\n")
        start, end = gap.end(), gap.end() + len(item)
        place = f"{path}, line {line} (row {number})"
        yield place, _parsed(place, bytes(item).decode(errors="replace"))


def _table(path: Path, columns: Iterable[str]) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(2**31 - 1)
    known = {_column_name(column): column for column in columns}
    above, header_line = _header_of(path, set(known))
    with _open_text(path) as file:
        table = itertools.islice(file, above, None)
        reader = csv.reader(table, delimiter=max(",\t;", key=header_line.count), strict=True)
        filled = ([cell.strip() for cell in cells] for cells in reader if "".join(cells).strip())
        try:
            header = [known.get(name, name) for name in map(_column_name, next(filled, []))]
            for name in (name for name in known.values() if header.count(name) > 1):
                raise UsageError(f"{path}, line {above + 1}: two columns are named {name!r}.")
            while header and not header[-1]:  # a spreadsheet's unused columns
                header.pop()
            for cells in filled:
                place = f"{path}, line {above + reader.line_num}"
                while len(cells) > len(header) and not cells[-1]:
                    cells.pop()
                if len(cells) != len(header):
                    raise UsageError(f"{place}: it has {len(cells)} columns, and the header {len(header)}.")
                yield place, dict(zip(header, cells, strict=True))
        except csv.Error as error:
            raise UsageError(f"{path}, line {above + reader.line_num}: {error}.") from None


def _header_of(path: Path, columns: set[str]) -> tuple[int, str]:
    """Return how many lines are above a table's header, such as a title or Excel's `sep=;`, and the header.

    It is the first line that names two of the columns, or else the first that is not blank.
    """
    with _open_text(path) as file:
        top = [(n, line) for n, line in enumerate(itertools.islice(file, _MOST_ABOVE_HEADER)) if line.strip()]
    for number, line in top:
        if len(columns & set(map(_column_name, re.split(r"[,\t;]", line)))) >= 2:
            return number, line
    return top[0] if top else (0, "")


def _column_name(cell: str) -> str:
    return re.sub(r"[-\s]", "_", cell.strip().strip('"').lower()).lstrip("_")


def _parquet(path: Path, columns: Iterable[str], wanted: Mapping[str, set[str]]) -> Iterator[tuple[str, Any]]:
    """Yield the rows of a parquet file. The long columns are read only in groups with a wanted row."""
    arrow = library("pyarrow", "Reading parquet")
    parquet = library("pyarrow.parquet", "Reading parquet")
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            names = file.schema_arrow.names
            first = 1
            _matches(str(path), dict.fromkeys(names), wanted)
            needed = set(map(_column_name, (*columns, *wanted)))
            kept = [name for name in names if _column_name(name) in needed] or names[:1]
            for group in range(file.num_row_groups):
                keys = file.read_row_group(group, list(wanted)).to_pylist() if wanted else [{}]
                if any(_matches("", key, wanted) for key in keys):
                    batches = file.iter_batches(4, [group], kept, use_threads=False)
                    found = (row for batch in batches for row in batch.to_pylist())
                    for number, row in enumerate(found, first):
                        yield f"{path}, row {number}", row
                first += file.metadata.row_group(group).num_rows
    except arrow.ArrowException as error:
        raise UsageError(f"{path} is not a whole parquet file: {error}") from None
