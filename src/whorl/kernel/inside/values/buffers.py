"""Pickling NumPy arrays that do not own their memory, so that views and memory maps stay what they are."""

import array
import contextlib
import ctypes
import mmap
import os
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from whorl.kernel.inside import sizes
from whorl.kernel.inside.trials import effects
from whorl.kernel.inside.values import changes, moved_paths
from whorl.kernel.inside.values.salvage import Unsavable

_DEEPEST_IN_PANDAS = 4


class PrivateMap(mmap.mmap):
    """A restored array's memory, read from a snapshot when it is used. Writes stay in the process."""


class Arrays:
    """Decides, for one pickler, how each array is saved."""

    def __init__(self, keeps_views: bool) -> None:
        self._keeps_views = keeps_views
        self._copied: dict[int, Any] = {}

    def reduce(self, value: Any) -> Any:
        """Return how to pickle an array, or `NotImplemented` to let NumPy save a copy."""
        is_held_elsewhere = _is_held_elsewhere(value)  # before `root` holds it too
        root, owner = _root(value)
        may_be_shared = isinstance(owner, mmap.mmap | ctypes.Array) and type(owner) is not PrivateMap
        if may_be_shared and _is_shared(root):
            if id(value) in self._copied or not _is_named_map(root) or not _is_bare(value):
                raise Unsavable("it holds a view of shared memory")
            return _reduce_map(root) if value is root else _reduce_view(value, root)
        if id(value) in self._copied or not _is_bare(value) or not self._keeps_views or not value.size:
            return NotImplemented
        if isinstance(owner, bytearray | array.array) and is_held_elsewhere:
            return _reduce_view(value, owner)
        if value is root:
            return self._reduce_root(root)
        return _reduce_view(value, root) if is_held_elsewhere else NotImplemented

    def reduce_pandas(self, value: Any) -> Any:
        """Return how to pickle a pandas object, and note that its arrays are to be copied.

        pandas shares arrays until one is written to, which a pickle would forget.
        """
        reduced = value.__reduce_ex__(5)
        level = [reduced]
        for _ in range(_DEEPEST_IN_PANDAS):
            below: list[Any] = []
            for part in level:
                if type(part) in (tuple, list, dict):
                    below += part.values() if type(part) is dict else part
            self._copied |= {id(part): part for part in below if sizes.is_array(part)}
            level = below
        return reduced

    def _reduce_root(self, root: Any) -> Any:
        """Save an array with permuted axes in the order that its views rely on, as NumPy would not."""
        if root.flags.forc or root.base is not None:
            return NotImplemented
        axes = sorted(range(root.ndim), key=lambda axis: -root.strides[axis])
        ordered = root.transpose(axes)
        self._copied[id(ordered)] = ordered
        return sys.modules["numpy"].transpose, (ordered, [axes.index(axis) for axis in range(root.ndim)])


def is_unmapped(value: Any) -> bool:
    """Return whether a value is the copy that older snapshots made of a memory map."""
    return _is_named_map(value, or_copy=True) and value.filename is None and value.base is None


def note_copies(values: Mapping[str, Any]) -> dict[str, changes.Change]:
    """Find the variables that share memory with another, and that their libraries will save as copies.

    Those of pandas do not count among themselves, since pandas copies before it writes.
    """
    variables = {id(value) for value in values.values()}
    holders: dict[int, list[str]] = defaultdict(list)
    for name, value in values.items():
        with contextlib.suppress(Exception):  # as from a sparse tensor, or a frame that is half made
            for address in _addresses(value, variables) - {0}:
                holders[address].append(name)
    notes = {}
    for names in holders.values():
        for name in names:
            value = values[name]
            if sizes.is_array(value) and _is_bare(value):
                continue
            others = (other for other in names if values[other] is not value)
            sharers = (other for other in others if not _is_pandas(value, values[other]))
            if sharer := next(sharers, None):
                notes[changes.name_for(changes.OF_VARIABLE + name, "")] = changes.Change(_is_copy, (sharer,))
    return notes


def _addresses(value: Any, variables: set[int]) -> set[int]:
    """Return where the blocks of memory begin that an array, a tensor or a frame has."""
    if _is_a(value, "torch", "Tensor"):
        return {value.untyped_storage().data_ptr()}
    arrays = [value]
    if _is_pandas(value):
        # An array that is itself a variable is saved once, for both.
        arrays = [block.values for block in value._mgr.blocks if id(block.values) not in variables]
    return {_address(_root(part)[0]) for part in arrays if sizes.is_array(part) and part.size}


def _is_a(value: Any, package: str, kind: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(package), kind, ()))


def _is_pandas(*values: Any) -> bool:
    return all(_is_a(value, "pandas", "DataFrame") or _is_a(value, "pandas", "Series") for value in values)


def _root(value: Any) -> tuple[Any, Any]:
    """Return the last array in a chain of views, and the object that owns its memory, if any."""
    root, owner = value, value.base
    while True:
        if sizes.is_array(owner):
            root, owner = owner, owner.base
        elif type(owner) is memoryview:
            owner = owner.obj
        elif type(owner).__name__ == "DummyArray":  # from `as_strided`
            owner = owner.base
        else:
            return root, owner


def _is_held_elsewhere(value: Any) -> bool:
    """Return whether anything else can reach an array's memory. If not, a copy is just as good."""
    unheld = object()
    # A link has one more reference than that: from the link before it.
    alone = sys.getrefcount(unheld) + 1
    link = value.base
    while link is not None:
        if sys.getrefcount(link) > alone:
            return True
        link = link.obj if type(link) is memoryview else getattr(link, "base", None)
    return False


def _is_bare(value: Any) -> bool:
    """Return whether an array has no state but its memory and its layout."""
    numpy = sys.modules["numpy"]
    kinds = (numpy.ndarray, numpy.memmap, numpy.recarray, numpy.matrix)
    return type(value) in kinds and value.dtype.kind != "T"


def _is_named_map(root: Any, or_copy: bool = False) -> bool:
    is_map = type(root) is getattr(sys.modules.get("numpy"), "memmap", None)
    return is_map and (or_copy or root.filename is not None)


def _is_shared(root: Any) -> bool:
    """Return whether others see writes to this memory. A copy-on-write or deleted file's map is private."""
    if not _is_named_map(root, or_copy=True):
        return True
    return root.mode != "c" and root.filename is not None and os.path.exists(root.filename)


def _address(holder: Any) -> int:
    if not sizes.is_array(holder):
        holder = sys.modules["numpy"].frombuffer(holder, "uint8")
    return int(holder.__array_interface__["data"][0])


def _reduce_map(root: Any) -> Any:
    path = os.fspath(root.filename)
    order = "C" if root.flags.c_contiguous else "F"
    return _map, (path, root.mode != "r", root.dtype, root.offset, root.shape, order, root.nbytes)


def _reduce_view(value: Any, holder: Any) -> Any:
    if sizes.is_array(holder):
        is_block = holder.flags.forc or (holder.base is None and _is_bare(holder))
        if not is_block or (holder.dtype.hasobject and holder.dtype != value.dtype):
            raise Unsavable("it holds a view that cannot be made again")
    layout = _address(value) - _address(holder), value.shape, value.strides, value.dtype
    return _view, (holder, type(value), *layout, value.flags.writeable)


# Stored pickles call these by name.


def _map(path: str, writable: bool, dtype: Any, offset: int, shape: Any, order: Any, size: int) -> Any:
    import numpy

    path = moved_paths.path(path)
    if os.path.getsize(path) < offset + size:  # NumPy would make the file longer
        raise ValueError(f"{effects.shown(path)} has become shorter than its map")
    if not writable:
        return numpy.memmap(path, dtype, "r", offset, shape, order)
    # Mapping changes nothing, but a trial must not be able to write through the map.
    with effects.unwatched():
        return numpy.memmap(path, dtype, "c" if effects.in_trial else "r+", offset, shape, order)


def _view(holder: Any, kind: Any, offset: int, shape: Any, strides: Any, dtype: Any, writable: bool) -> Any:
    import numpy

    flat = numpy.asarray(holder).ravel("K") if sizes.is_array(holder) else numpy.frombuffer(holder, "uint8")
    if dtype.hasobject:
        view = numpy.lib.stride_tricks.as_strided(flat[offset // dtype.itemsize :], shape, strides)
    else:
        view = numpy.ndarray(shape, dtype, flat.view("uint8"), offset, strides)
    view = view.view(kind)
    if kind is numpy.memmap:
        vars(view).update(vars(holder))  # `flush` needs them
    if not writable:
        view.flags.writeable = False
    return view


def _is_copy(sharer: str) -> str:
    return f"it is a copy, which no longer shares its memory with {sharer}"
