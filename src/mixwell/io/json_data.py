"""JSON data, with Stan's conventions for values that are not finite."""

from __future__ import annotations

import itertools
import json
import math
import re
from typing import Any

import numpy as np

from mixwell.errors import DataError, Position
from mixwell.io.files import MAX_NESTING
from mixwell.io.numerals import as_written, merged_pair

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+]?[0-9]+)?)?")
_SPELLED = {"na": math.nan, "nan": math.nan, "": math.nan} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}


def read_json(text: str, file: str) -> dict[str, Any]:
    """The fields of an object, or the columns of a list of records."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            seen: set[str] = set()
            for name, _ in pairs:
                if name in seen:
                    raise DataError(f"{file} gives '{name}' twice")
                seen.add(name)
        return members

    too_deep = DataError(f"{file} is nested more than {MAX_NESTING} deep")
    try:
        content = json.loads(text, object_pairs_hook=without_repeats)
        if isinstance(content, list) and content and all(isinstance(r, dict) for r in content):
            names = dict.fromkeys(itertools.chain.from_iterable(content))
            content = {name: [record.get(name) for record in content] for name in names}
        if not isinstance(content, dict):
            raise DataError(f'{file} must hold names and values, as in {{"y": [1, 2]}}')
        return {name: _convert(value, 0) for name, value in content.items()}
    except json.JSONDecodeError as failure:
        position = Position(file, failure.lineno, failure.colno)
        raise DataError(f"this is not valid JSON: {failure.msg}", position) from None
    except RecursionError:
        raise too_deep from None
    except ValueError as failure:
        raise DataError(f"cannot read {file}: {failure}") from None


def _convert(value: Any, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise RecursionError
    if isinstance(value, dict):
        if value and all(key == str(row) for row, key in enumerate(value)):
            return _convert(list(value.values()), depth + 1)  # A column as pandas writes it.
        return {name: _convert(member, depth + 1) for name, member in value.items()}
    if isinstance(value, list):
        array = from_lists(value, unquote=True)
        return [_convert(item, depth + 1) for item in value] if array is value else array
    if isinstance(value, str):
        return _unquoted(value) if value else value
    return math.nan if value is None else value


def _unquoted(word: str) -> Any:
    return json.loads(word) if _NUMBER.fullmatch(word) else _SPELLED.get(word.lower(), word)


def from_lists(lists: list[Any], unquote: bool = False) -> Any:
    """Nested lists of numbers or labels as an array. Ragged or other lists come back untouched.

    With `unquote`, text counts as numbers if all of it spells numbers.
    """
    shape = [len(lists)]
    leaves = lists
    while (kinds := set(map(type, leaves))) == {list} and len(shape) <= MAX_NESTING:
        lengths = set(map(len, leaves))
        if len(lengths) > 1:
            return lists
        shape.append(lengths.pop())
        leaves = list(itertools.chain.from_iterable(leaves))
    if not all(issubclass(kind, int | float | str | None | np.generic) for kind in kinds):
        return lists
    if any(issubclass(kind, str) for kind in kinds):
        words = {leaf for leaf in leaves if isinstance(leaf, str)}
        if not unquote or not all(
            word.lower() in _SPELLED or _NUMBER.fullmatch(word) for word in words
        ):
            labels = [None if leaf is None else str(leaf) for leaf in leaves]
            return np.array(labels, dtype=object if None in labels else str).reshape(shape)
        quoted, numerals = leaves, [word for word in words if word.lower() not in _SPELLED]
        leaves = [_unquoted(leaf) if isinstance(leaf, str) else leaf for leaf in leaves]
        if merged_pair(numerals) and all(isinstance(leaf, str | None) for leaf in quoted):
            places = {word: place for place, word in enumerate(numerals)}
            codes = np.reshape([places.get(leaf, -1) for leaf in quoted], shape)
            return as_written(np.array(leaves, np.float64).reshape(shape), numerals, codes)
    array = np.array(leaves)
    if array.dtype == object:
        try:
            array = array.astype(np.float64)
        except (OverflowError, TypeError):
            return lists
    return array.reshape(shape)
