"""A fitted model built again on new data, once it is known to treat them as it did the old."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

from mixwell.errors import DataError, MixwellError, MixwellWarning, ModelError
from mixwell.model import Model, Unknown
from mixwell.model.faults import validate
from mixwell.prediction.fitted import NEW, Fitted, Integers, observed_shapes
from mixwell.prediction.rows import Key, Rows, label
from mixwell.prediction.signature import Signature, difference, runs_along, signature

#: Builds the model on some data, with the levels and fixed figures of an earlier one.
Builder = Callable[[dict[str, Any], Model], Model]

_REMEDY = (
    'Keep such figures with mw.fixed("mean", x.mean()), and group codes with '
    'mw.levels("group", labels); in BUGS or Stan, pass them as data'
)


class Setting:
    """The model to predict from, and the column of the fit that each of its unknowns takes.

    Args:
        scoring: The responses are to be scored, and so must be among the new data.

    Attributes:
        other: The same model with other stand-ins for the absent fields, if there are any.
    """

    def __init__(
        self,
        fitted: Fitted,
        build: Builder,
        training: Mapping[str, Any],
        given: Mapping[str, Any],
        size: int | None = None,
        *,
        scoring: bool = False,
    ) -> None:
        self.fitted, self._build, self._scoring = fitted, build, scoring
        self._rows = rows = Rows(training, given, fitted.observed, size)
        self.model: Model = fitted.model
        self.other: Model | None = None
        if given or size is not None:
            self._find_counters()
            self.model = self._on_new_data()
            self._check_row_by_row()
            if rows.absent:
                self._do_without(rows.absent)
            validate(self.model)

    def columns(self, model: Model) -> dict[Unknown, Integers]:
        """For `model` or `other`. It warns of fitted unknowns that the new rows cannot use."""
        matches = {u: self.fitted.match(model, u, self._axes_by_row) for u in model.unknowns}
        lost = dict.fromkeys(u.name for u, (_, given_up) in matches.items() if given_up)
        if lost and model is self.model:
            warnings.warn(
                f"{', '.join(lost)} has a value for each row, and these are not the training "
                "rows: they get new values, from the fitted population. To keep a unit's own "
                "value, identify the units with mw.levels",
                MixwellWarning,
                stacklevel=6,
            )
        return {unknown: columns for unknown, (columns, _) in matches.items()}

    def covariates(self) -> set[str]:
        """The variables of the new data that have a distribution, but serve to predict others.

        One that depends on itself, or on those others, is a series to predict as well.
        """
        keys = self._rows.responses
        given = [name for name, key in keys.items() if self._rows.has_new_values(key)]
        if len(self.fitted.observed) < 2 or not given:
            return set()
        readers = {name: self._readers(key) for name, key in keys.items()}
        return {
            name
            for name in given
            if readers[name] and not any(name in readers.get(r, ()) for r in readers[name])
        }

    def _readers(self, key: Key) -> set[str]:
        """The variables whose distributions change when a field's training values are shuffled."""
        try:
            models = self.fitted.model, self._built(self._rows.shuffled(key))
        except MixwellError:
            return set()
        names = {factor.name for factor in self.fitted.model.factors}
        before, after = (signature(m, names, self.fitted.point(m, {}), False) for m in models)
        return {name for part in before if (name := difference({part: before[part]}, after))}

    def _built(self, data: dict[str, Any]) -> Model:
        return self._build(data, self.model)

    def _on_new_data(self) -> Model:
        try:
            return self._built(self._rows.data())
        except MixwellError as error:
            if self._probe("training", "new") is None:
                raise
            raise ModelError(
                "the new rows fit the model only beside the training rows, so it seems to work "
                f"out a size or a coding from the rows that it is given. {_REMEDY}. On the new "
                f"rows alone, {error.message}",
                error.position,
            ) from None

    def _find_counters(self) -> None:
        """A number that equals the count of rows by chance, such as of trials, must stay."""
        counters = self._rows.counters
        counted = counters and _observations(self._probe("training", "training"))
        for key in list(counters) if counted else ():
            counters.remove(key)
            if _observations(self._probe("training", "training")) != counted:
                counters.append(key)

    def _probe(self, *order: str) -> Model | None:
        """The model on rows joined end to end, where its data allow that."""
        try:
            return self._built(self._rows.joined(*order))
        except (MixwellError, ValueError):
            return None

    @cached_property
    def _row_axes(self) -> dict[str, list[int]]:
        """The axes of each array of unknowns that grow with the number of rows."""
        doubled = self._probe("training", "training")
        shapes = {u.name: u.placement.shape for u in doubled.unknowns} if doubled else {}
        return {
            name: [
                axis
                for axis, extent in enumerate(columns.shape)
                if (shapes[name][axis] > extent if name in shapes else extent in self._rows.lengths)
            ]
            for name, columns in self.fitted.columns.items()
        }

    def _axes_by_row(self, name: str) -> Collection[int]:
        if self.model is self.fitted.model:
            return ()
        old = self.fitted.columns[name].shape
        new = next(u.placement.shape for u in self.model.unknowns if u.name == name)
        shapes = observed_shapes(self.model)
        changes = {
            pair
            for response, shape in self.fitted.observed.items()
            for pair in zip(shape[1:], shapes.get(response, ())[1:])
            if pair[0] != pair[1]
        }
        axes = {axis for axis, pair in enumerate(zip(old, new)) if pair in changes}
        return axes if self._rows.follow_training else axes.union(self._row_axes[name])

    @cached_property
    def _drawn(self) -> set[str]:
        """The variables whose distributions a prediction draws from, or else what is tracked."""
        model = self.model
        matches = {u: self.fitted.match(model, u, self._axes_by_row)[0] for u in model.unknowns}
        new = {unknown.name for unknown, columns in matches.items() if (columns == NEW).any()}
        counts = self._rows.lengths.values()
        tracked = [r.name for r in model.reported if r.shape and r.shape[0] in counts]
        return new.union(self.fitted.observed or tracked)

    def _signature(self, model: Model, level: Mapping[str, list[int]] | None = None) -> Signature:
        return signature(model, self._drawn, self.fitted.point(model, level or {}), self._scoring)

    def _check_row_by_row(self) -> None:
        """No row may be changed by rows after it, nor new rows by the training rows before them."""
        name = (
            self._changed_by_later(self.model, "new", "training")
            or self._changed_by_later(self.fitted.model, "training", "new")
            or self._changed_by_earlier()
        )
        if name is not None:
            raise ModelError(
                f"what the model makes of one row of {name} depends on the other rows, or on its "
                "place among them, so the new data would be centred, scaled or coded differently "
                f"from the training data. {_REMEDY}",
                next((f.position for f in self.model.factors if f.name == name), None),
            )

    def _changed_by_later(self, alone: Model, *order: str) -> str | None:
        joined = self._probe(*order)
        return None if joined is None else difference(*map(self._signature, (alone, joined)))

    def _changed_by_earlier(self) -> str | None:
        """This finds `x - x[0]` and `pd.factorize`, but lets a fresh series start afresh.

        Lags are given a first copy of the new rows to read, and a recurrence is left alone.
        """
        if self._rows.follow_training or self._rows.keep_design:
            return None
        alone, joined = self._probe("new", "new"), self._probe("training", "new", "new")
        if alone is None or joined is None:
            return None
        counts = [old + 2 * new for old, new in self._rows.lengths.items()]
        own, short, long = (self._signature(m, self._row_axes) for m in (self.model, alone, joined))
        last = {
            key: values[len(values) - len(own[key]) :]
            for key, values in short.items()
            if key in own
            and values.shape[:1] > own[key].shape[:1]
            and not runs_along(joined, key[0], counts)
        }
        return difference(last, long, from_end=True)

    def _depends_on(self, keys: Collection[Key], blank: Collection[Key] = ()) -> bool:
        plain = self._built(self._rows.data(blank=blank))
        try:
            self.other = self._built(self._rows.data(keys, blank))
        except MixwellError:
            return True
        # A variable is gone if a mask leaves out all its rows.
        wanted = self.fitted.observed.keys() if all(self._rows.lengths.values()) else set()
        if any(wanted - observed_shapes(model).keys() for model in (plain, self.other)):
            return True
        return difference(*map(self._signature, (plain, self.other)), masks=True) is not None

    def _do_without(self, absent: list[Key]) -> None:
        """Refuse unless the absent fields are responses, or unused."""
        if not self._depends_on(absent):
            return
        needed = [key for key in absent if self._depends_on([key])] or absent
        # A response that later rows depend on is simulated in turn, as missing values are.
        blank = [key for key in needed if self._rows.is_response(key)]
        if blank == needed and not self._scoring:
            try:
                model = self._built(self._rows.data(blank=blank))
                validate(model)
                if not self._depends_on(absent, blank):
                    self.model = model
                    return
            except MixwellError:
                pass
        names = ", ".join(map(label, [key for key in needed if key not in blank] or needed))
        raise DataError(f"the new data have no {names}, which the model needs for each row")


def _observations(model: Model | None) -> int:
    return sum(factor.size for factor in model.factors if factor.observed) if model else 0
