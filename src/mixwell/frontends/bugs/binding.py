"""A user's data as the arrays that a BUGS model names."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mixwell.errors import DataError, MixwellWarning
from mixwell.frontends.bugs import syntax
from mixwell.frontends.bugs.families import FAMILIES, canonical
from mixwell.frontends.bugs.tables import Table
from mixwell.io import as_numbers, find_field
from mixwell.io.numerals import merged_pair

Levels = Mapping[str, tuple[Any, ...]]
"""For each field of labels, those that are numbered 1, 2 and so on."""

_NAMES_LISTED = 12


def bind(
    source: syntax.Source, fields: Mapping[str, Any], earlier: Levels
) -> tuple[dict[str, Table], Levels]:
    """The fields that the model uses, by its own names for them. The others get a warning.

    Args:
        earlier: Labels that are to keep their numbers.
    """
    relations = (*source.data, *source.model)
    expressions: list[syntax.Expression] = [*source.declarations]
    names = syntax.names_in(*expressions)
    for relation in relations:
        own = [relation.target, *relation.right_side(), *(loop.values for loop in relation.loops)]
        expressions += own
        names |= syntax.names_in(*own) - {loop.counter for loop in relation.loops}
    keys = _keys(source, names, fields)
    data, levels = {}, {}
    for name, key in keys.items():
        is_subscript = _is_only_subscript(name, expressions)
        if labels := _levels(name, fields[key], is_subscript, earlier.get(name, ())):
            data[name], levels[name] = _numbered(name, fields[key], labels), labels
        else:
            data[name] = as_numbers(name, fields[key], origin=1)
    if unused := [key for key in fields if key not in keys.values()]:
        _warn(f"the model does not use these data: {_listed(unused)}")
    return data, levels


def _keys(source: syntax.Source, names: set[str], fields: Mapping[str, Any]) -> dict[str, str]:
    """The field for each name that has one.

    A node may be observed or not, so a field in another letter case is taken only for a response.
    """
    relations = (*source.data, *source.model)
    found = {name: find_field(fields, name, others=names) for name in sorted(names)}
    keys = {name: key for name, key in found.items() if key is not None}
    doubtful = {}
    for relation in relations:
        name = relation.target.name
        if name in keys and keys[name].strip() != name:
            rank = np.squeeze(np.asarray(fields[keys[name]], dtype=object)).ndim
            if relation.is_stochastic and rank == _rank(relation):
                doubtful[name] = relation
    defined = {relation.target.name for relation in relations}
    keys = {
        n: key for n, key in keys.items() if key.strip() == n or n in doubtful or n not in defined
    }
    given = {*keys, *(relation.target.name for relation in source.data)}
    for name, relation in doubtful.items():
        if _informs(name, given, relations):
            raise DataError(
                f"the field '{keys[name]}' may or may not hold the values of {name}; "
                f"if it does, name it '{name}', and if not, leave it out",
                relation.position,
            )
        _warn(f"the field '{keys[name]}' is taken to be {name}")
    return keys


def _rank(relation: syntax.Relation) -> int:
    """How many axes the array of a stochastic relation has."""
    if relation.target.subscripts:
        return len(relation.target.subscripts)
    family = FAMILIES.get(canonical(getattr(relation.value, "name", "")))
    return family.rank if family else 0


def _informs(name: str, given: Collection[str], relations: Sequence[syntax.Relation]) -> bool:
    """Whether the distribution of another given node depends on this one."""
    reads = [(relation, syntax.names_in(*relation.right_side())) for relation in relations]
    reached, pending = {name}, [name]
    while pending:
        parent = pending.pop()
        for relation, parents in reads:
            child = relation.target.name
            if parent in parents and child not in reached:
                if child in given and _is_density(relation):
                    return True
                reached.add(child)
                pending.append(child)
    return False


def _is_density(relation: syntax.Relation) -> bool:
    """Censored times are responses, though their `dinterval` is observed too."""
    return relation.is_stochastic and getattr(relation.value, "name", "") != "dinterval"


def _levels(name: str, value: Any, is_subscript: bool, earlier: tuple[Any, ...]) -> tuple[Any, ...]:
    """The labels of a factor, or of text that serves as subscripts. Numbers have none."""
    categories = getattr(getattr(value, "dtype", None), "categories", None)
    if categories is not None:
        levels = categories.tolist()
        if not (is_subscript or earlier) and _are_other_numbers(levels):
            raise DataError(
                f"{name} is a factor with the levels {_listed(levels)}, and is used as a number; "
                "give either the levels' values or their codes, from 1, as plain numbers"
            )
        return tuple(dict.fromkeys([*earlier, *levels]))
    if not is_subscript and not earlier:
        return ()
    array = np.asarray(value) if hasattr(value, "dtype") else np.asarray(value, dtype=object)
    if array.dtype.kind not in "OU":
        return earlier
    distinct = set(array.ravel().tolist())
    text = sorted(label for label in distinct if isinstance(label, str))
    if earlier:
        return tuple(dict.fromkeys([*earlier, *text]))
    digits = [label for label in text if label.isdecimal()]
    are_codes = len(digits) == len(text) and merged_pair(digits)  # As 0101 is beside 101.
    if any(isinstance(x, int | float) and x == x for x in distinct) or (digits and not are_codes):
        return ()  # Text among numbers is a slip, which reading them as numbers reports.
    if text:
        coding = [f"{code} = {label}" for code, label in enumerate(text, 1)]
        _warn(f"the labels of {name} are numbered in sorted order: {_listed(coding)}")
    return tuple(text)


def _are_other_numbers(levels: Sequence[Any]) -> bool:
    """Whether the levels are all numbers, but not their own codes."""
    try:
        return [float(level) for level in levels] != list(range(1, len(levels) + 1))
    except (TypeError, ValueError):
        return False


def _numbered(name: str, value: Any, levels: Sequence[Any]) -> Table:
    """Each label's place among the levels, from 1. A number that is no label is a code already."""
    codes = {label: code for code, label in enumerate(levels, 1)}
    labels = np.asarray(value, dtype=object)
    if hasattr(value, "isna"):
        labels = np.where(np.asarray(value.isna()), np.nan, labels)
    numbers = np.array([codes.get(label, label) for label in labels.flat], dtype=object)
    return as_numbers(name, numbers.reshape(labels.shape), origin=1)


def _listed(items: Sequence[Any]) -> str:
    more = f" and {len(items) - _NAMES_LISTED} more" if len(items) > _NAMES_LISTED else ""
    return ", ".join(map(str, items[:_NAMES_LISTED])) + more


def _is_only_subscript(name: str, expressions: list[syntax.Expression]) -> bool:
    """Whether a variable is used only as a whole subscript, or to count the rows or the groups."""
    parts = list(syntax.walk(*expressions))
    allowed = {
        child
        for part in parts
        if isinstance(part, syntax.Variable) or getattr(part, "name", "") in ("length", "max")
        for child in syntax.children(part)
    }
    uses = [part for part in parts if isinstance(part, syntax.Variable) and part.name == name]
    return all(use in allowed for use in uses)


def _warn(message: str) -> None:
    warnings.warn(message, MixwellWarning, stacklevel=2)
