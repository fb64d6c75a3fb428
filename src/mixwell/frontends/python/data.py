"""The data as a model function receives them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mixwell.distributions.parameters import as_tensor, refuse_column
from mixwell.errors import DataError, Position
from mixwell.frontends.python import mistakes
from mixwell.frontends.python.array import Traced, is_traced
from mixwell.frontends.python.trace import active, is_library
from mixwell.io import find_field, get_field
from mixwell.io.numerals import Numerals
from mixwell.ir import Tensor

_GROWING = frozenset(["multiply", "power", "square"])  # On integers, these can wrap round.
_FRAME_NAMES = frozenset(["df", "data", "frame", "d"])
_POINT_NAMES = ("theta", "params", "pars")


class Data(Numerals):
    """A data argument: an ordinary array, except that unknowns can index it."""

    field: str | None = None
    is_column = False

    @classmethod
    def of(cls, values: Any, field: str | None = None) -> Data:
        data = np.asarray(values).view(cls)
        data.field = field
        data.cells = values.cells if isinstance(values, Numerals) else None
        data.is_column = data.ndim == 2 and data.shape[1] == 1 < data.shape[0]
        data.flags.writeable = False
        return data

    def __array_finalize__(self, source: Any) -> None:
        self.is_column = getattr(source, "is_column", False) and source.shape == self.shape

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if context is not None and context[0].__name__ != "matmul":
            ufunc, operands = context[0], context[1][: context[0].nin]
            refuse_column(operands)
            compares = ufunc.__name__ in mistakes.COMPARISONS and operands[0] is not operands[1]
            if compares and _is_in_model(sys._getframe(1)):
                mistakes.refuse_missing_condition(*operands)
            if (
                ufunc.__name__ in _GROWING
                and array.dtype == np.int64
                and len(context[1]) == ufunc.nin
            ):
                exact = ufunc(*(np.asarray(operand, float) for operand in operands))
                array = np.asarray(exact) if (abs(exact) >= 2.0**63).any() else array
        return array[()] if not array.ndim else super().__array_wrap__(array, context)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where and _is_in_model(sys._getframe(1)):
            mistakes.refuse_missing_condition(args[0])
        return super().__array_function__(function, types, args, kwargs)

    @property
    def tensor(self) -> Tensor:
        tensor = as_tensor(np.asarray(self), self.field or "the data")
        for buffer in tensor.body.reads if self.field else ():
            buffer.name = str(self.field)
        return tensor

    def to_numpy(self, dtype: Any = None) -> Data:
        """As on the pandas column that it may have been."""
        return self if dtype is None else Data.of(self.astype(dtype), self.field)

    values = property(to_numpy)

    def dot(self, b: Any) -> Any:  # type: ignore[override]
        return np.dot(self, b)

    def __getitem__(self, key: Any) -> Any:
        if is_traced(key):
            return Traced(self.tensor)[key]
        return super().__getitem__(key)


def _is_in_model(caller: Any) -> bool:
    return active.get() is not None and not is_library(caller.f_code.co_filename)


def arguments_for(function: Callable[..., Any], data: Mapping[str, Any]) -> dict[str, Any]:
    """For each of the function's arguments, the field of its name."""
    parameters = inspect.signature(function).parameters
    code = getattr(function, "__code__", None)
    position = None if code is None else Position(code.co_filename, code.co_firstlineno)
    arguments: dict[str, Any] = {}
    for name, parameter in parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments = {**data, **arguments}
        elif parameter.kind is parameter.VAR_POSITIONAL:
            continue
        elif find_field(data, name, others=parameters) or parameter.default is parameter.empty:
            try:
                arguments[name] = get_field(data, name, others=parameters, position=position)
            except DataError as error:
                hint = f'. To pass a whole frame as one argument, write data={{"{name}": frame}}'
                if name not in _FRAME_NAMES:
                    hint = ". If the function returns a log density, wrap it in mw.Density"
                    hint *= name == next(iter(parameters)) and (not data or name in _POINT_NAMES)
                raise DataError(error.message + hint, position) from None
    return {name: as_argument(name, value) for name, value in arguments.items()}


def as_argument(name: str, value: Any) -> Any:
    """Numeric arrays and columns become arrays that unknowns can index."""
    if hasattr(value, "columns") and hasattr(value, "iloc"):
        narrow = {c: wide for c, own in value.dtypes.items() if (wide := _widened(own)) != own}
        return value.astype(narrow) if narrow else value
    if hasattr(value, "hasnans") and getattr(value.dtype, "kind", "O") in "biuf":
        value = value.to_numpy(float, na_value=np.nan) if value.hasnans else value.to_numpy()
    if isinstance(value, np.ndarray) and value.ndim and not np.ma.isMaskedArray(value):
        return Data.of(value.astype(_widened(value.dtype), copy=False), name)
    return value


def _widened(dtype: Any) -> Any:
    """Arithmetic in narrow or unsigned types would wrap round or lose digits, with no warning."""
    kind = dtype.kind if isinstance(dtype, np.dtype) else ""
    return {"i": np.int64, "u": np.int64, "f": np.float64}.get(kind, dtype)
