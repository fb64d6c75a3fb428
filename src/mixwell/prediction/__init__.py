"""Predictive draws and pointwise log likelihoods, from a model and draws of its unknowns."""

from __future__ import annotations

import numpy as np

from mixwell.errors import ModelError
from mixwell.model import Model
from mixwell.model.faults import validate
from mixwell.prediction import outputs
from mixwell.prediction.fitted import NEW, Fitted
from mixwell.prediction.prior import with_priors
from mixwell.prediction.setting import Setting
from mixwell.prediction.simulation import Output, Simulation
from mixwell.results import Draws

__all__ = ["Fitted", "Setting", "log_likelihood", "predict", "predict_prior"]

_TRIAL_DRAWS = 8  # Enough to see whether a tracked quantity depends on a stand-in.


def predict(setting: Setting, seed: int | None) -> Draws:
    """The observed variables drawn anew, and the tracked quantities that the data determine."""
    rows, names = setting.fitted.draws.rows, list(setting.fitted.observed)
    simulation = Simulation(setting.model, setting.columns(setting.model))
    tracked = _tracked(simulation)
    if setting.other is not None and tracked:
        other = Simulation(setting.other, setting.columns(setting.other))
        trial = np.asarray(rows[:1, :_TRIAL_DRAWS])
        ours, theirs = simulation.run(tracked, trial, 0), other.run(_tracked(other), trial, 0)
        steady = [n for n in ours if n in theirs and np.array_equal(ours[n], theirs[n], True)]
        tracked = [output for output in tracked if output.quantity.name in steady]
    replicates = outputs.replicates(simulation.model, names)
    covariates = setting.covariates()
    wanted = [*(o for o in replicates if o.quantity.name not in covariates), *tracked]
    if not wanted:
        raise ModelError(
            "there is nothing to predict: the model tracks nothing and draws no data from a "
            "built-in distribution. In Stan, draw them in generated quantities"
        )
    return simulation.run(wanted, rows, seed)


def _tracked(simulation: Simulation) -> list[Output]:
    model = simulation.model
    chosen = [r for r in model.reported if r.role == "tracked" and r.by_default]
    found = [outputs.reported(model, reported) for reported in chosen]
    return [o for o in found if simulation.lacks(simulation.statements([o])[0]) is None]


def log_likelihood(setting: Setting, seed: int | None) -> Draws:
    """The log density of each observation at each draw, with NaN where it is missing."""
    simulation = Simulation(setting.model, setting.columns(setting.model))
    wanted = list(outputs.pointwise(simulation.model))
    if not wanted:
        raise ModelError("the model has no observations with a distribution to score them by")
    return simulation.run(wanted, setting.fitted.draws.rows, seed)


def predict_prior(model: Model, names: list[str], draws: int, seed: int | None) -> Draws:
    """Draws of the unknowns, the tracked quantities and the observed variables, as one chain."""
    validate(model)
    model = with_priors(model)
    columns = {unknown: np.full(unknown.buffer.shape, NEW) for unknown in model.unknowns}
    replicates = list(outputs.replicates(model, names))
    taken = {output.quantity.name for output in replicates}
    chosen = [r for r in model.reported if r.by_default and r.name not in taken]
    wanted = [*(outputs.reported(model, reported) for reported in chosen), *replicates]
    return Simulation(model, columns).run(wanted, np.empty((1, draws, 0)), seed)
