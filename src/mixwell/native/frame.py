"""Records that Python and compiled code share, and the raw pointers that they hold.

In compiled code a `Vector` is a bare address: it has no length, and only whole-number indices.
The functions here that have no body exist only there; `lowering` gives them their meaning.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Annotated, Any, NewType, TypeAlias, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

Vector: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Stream: TypeAlias = NDArray[np.uint64]
#: A vector that carries nothing from one transition to the next, so that snapshots leave it out.
Scratch: TypeAlias = Annotated[Vector, "scratch"]
#: Arrays of `Memory`, which is saved apart.
SharedStream: TypeAlias = Annotated[Stream, "shared"]
SharedIntegers: TypeAlias = Annotated[Integers, "shared"]
Address = NewType("Address", int)

#: How many numbers `lanes` handles at once. LLVM splits them on a narrower machine.
LANES = 8


def padded(size: int) -> int:
    """The least multiple of `LANES` that holds `size` numbers."""
    return -(-size // LANES) * LANES


def address_of(array: NDArray[Any]) -> int:
    """Where a contiguous array starts."""
    if array.size and array.flags.writeable:  # Three times as fast as `array.ctypes`.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


def vector(size: int, rows: int = 1) -> Vector:
    """Zeros for `rows` rows, each padded and aligned for `lanes`, as one flat array."""
    length = rows * padded(size)
    room = np.zeros(length + LANES)
    first = -(address_of(room) // 8) % LANES
    return room[first : first + length]


class Frame:
    """A record of 8-byte fields, one per annotation, that compiled code reads and writes by name.

    A field is an `int`, `float`, `bool`, `Address`, one of the array types or another frame. All
    start as zero.
    """

    def __init__(self, **values: Any) -> None:
        self._fields = fields(type(self))  # type: ignore[arg-type]
        self._words = np.zeros(len(self._fields), np.int64)
        self._integers = self._words.data
        self._reals = self._words.view(np.float64).data
        self._held: dict[str, Any] = {}
        self.pointer = Address(address_of(self._words))
        self.update(**values)

    def __init_subclass__(cls) -> None:
        for name in cls.__annotations__:
            setattr(cls, name, _Field(name))

    def update(self, **values: Any) -> None:
        """Set several fields."""
        for name, value in values.items():
            index, kind = self._fields[name]
            if kind is float:
                self._reals[index] = float(value)  # type: ignore[call-overload]
            elif kind is int or kind is bool or kind is Address:
                self._integers[index] = int(value)
            else:
                self._held[name] = value
                is_frame = isinstance(value, Frame)
                self._integers[index] = value.pointer if is_frame else address_of(value)

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """A copy of every number in this frame and those that it reaches, as bits."""
        parts = self._parts()
        words = np.concatenate([array[places] for array, places in parts])
        return {"sizes": np.array([array.size for array, _ in parts]), "words": words}

    def restore(self, snapshot: dict[str, NDArray[Any]]) -> None:
        """Put back a snapshot.

        Raises:
            ValueError: It was taken of frames of another shape. Nothing is changed then.
        """
        parts, words = self._parts(), snapshot["words"]
        ends = np.cumsum([array[places].size for array, places in parts])
        sizes = [array.size for array, _ in parts]
        if not np.array_equal(sizes, snapshot["sizes"]) or ends[-1] != words.size:
            raise ValueError("the snapshot does not fit these frames")
        for (array, places), values in zip(parts, np.split(words, ends)):
            array[places] = values

    def _parts(self) -> list[tuple[Integers, Any]]:
        """The words of each frame and array reached, and which of them a snapshot holds."""
        parts, waiting, seen = [], [self], {self}
        while waiting:
            frame = waiting.pop()
            numbers, kept = _saved(type(frame))  # type: ignore[arg-type]
            parts.append((frame._words, numbers))
            for held in map(frame._held.get, kept):
                if isinstance(held, np.ndarray):
                    parts.append((held.view(np.int64), ...))
                elif held is not None and held not in seen:
                    seen.add(held)
                    waiting.append(held)
        return parts


@cache
def _saved(kind: type) -> tuple[Any, list[str]]:
    """The places of a kind of frame's numbers, and the names of the frames and arrays it keeps."""
    numbers, kept = [], []
    for name, (index, hint) in fields(kind).items():
        if hint in (int, float, bool):
            numbers.append(index)
        elif hint is not Address and get_origin(hint) is not Annotated:
            kept.append(name)
    return np.array(numbers, np.intp), kept


class _Field:
    """Python's view of one field."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, frame: Frame | None, owner: type) -> Any:
        if frame is None:
            return self
        index, kind = frame._fields[self.name]
        if kind is float:
            return frame._reals[index]
        if kind is int or kind is bool or kind is Address:
            return kind(frame._integers[index])
        return frame._held[self.name]

    def __set__(self, frame: Frame, value: Any) -> None:
        frame.update(**{self.name: value})


@cache
def fields(kind: type) -> dict[str, tuple[int, Any]]:
    """The place and the type of each field of a kind of frame."""
    hints = get_type_hints(kind, include_extras=True)
    return {name: (index, hint) for index, (name, hint) in enumerate(hints.items())}


@cache
def _lasting(kind: type) -> tuple[Integers, list[str], list[str]]:
    """What a snapshot takes of a kind of frame: its numbers' places, its frames and its arrays."""
    numbers, frames, arrays = [], [], []
    for name, (index, hint) in fields(kind).items():
        if hint in (int, float, bool):
            numbers.append(index)
        elif isinstance(hint, type) and issubclass(hint, Frame):
            frames.append(name)
        elif hint is not Address and get_origin(hint) is not Annotated:
            arrays.append(name)
    return np.array(numbers, np.int64), frames, arrays


def shifted(pointer: NDArray[Any], count: int) -> NDArray[Any]:
    """The pointer `count` elements further on."""
    raise NotImplementedError


def lanes(pointer: Vector) -> Any:
    """An aligned vector as blocks of `LANES` numbers, which take `+`, `-`, `*`, `/` and `sqrt`."""
    raise NotImplementedError


def spread(value: float) -> Any:
    """A block with `value` in every lane."""
    raise NotImplementedError


def total(block: Any) -> float:
    """The sum of a block's lanes."""
    raise NotImplementedError


def product(block: Any) -> float:
    """The product of a block's lanes."""
    raise NotImplementedError


def invoke(address: Address, a: Vector, b: Vector, frame: Address) -> float:
    """Call a routine."""
    raise NotImplementedError
