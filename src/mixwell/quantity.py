"""The named arrays that a run reports, and where each sits in a row of draws."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Quantity:
    """One named array. A row of draws holds its quantities end to end, each in C order.

    Attributes:
        role: `unknown` is a parameter, `missing` an imputed observation, `tracked` a derived
            quantity.
        dims: A name for each axis, or None where the user gave none.
        labels: The labels along each named dimension that has them.
        origin: The number by which the model's language calls the first element.
        discrete: Whether every value is a whole number.
        kept: False for an unknown that counts in the verdict but is left out of the fit.
        may_be_constant: True where draws that never change are no sign of a stuck chain.
        elements: For an array that is reported only in part, the C-order positions that the row
            holds. The other elements read as NaN, and have no line in the summary.
        constants: Those of its columns, counted from its first, that the model fixes.
    """

    name: str
    shape: tuple[int, ...] = ()
    role: Literal["unknown", "missing", "tracked"] = "unknown"
    dims: tuple[str | None, ...] = ()
    labels: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    origin: int = 0
    discrete: bool = False
    kept: bool = True
    may_be_constant: bool = False
    elements: tuple[int, ...] | None = None
    constants: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        """How many columns of a row this quantity takes."""
        return math.prod(self.shape) if self.elements is None else len(self.elements)


def element_name(name: str, subscripts: Iterable[Any], origin: int) -> str:
    """`name[2,1]`, from subscripts that count from 0, in a language that counts from `origin`."""
    return subscripted(name, [int(k) + origin for k in subscripts])


def subscripted(name: str, labels: Sequence[Any]) -> str:
    """`name[north,2]`, from labels that are written as they stand."""
    return f"{name}[{','.join(map(str, labels))}]" if labels else name
