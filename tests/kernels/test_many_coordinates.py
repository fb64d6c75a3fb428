"""Thousands of slightly skewed coordinates."""

import numpy as np
from scipy.special import digamma, polygamma

import mixwell as mw


def test_the_skew_is_taken_out_and_the_tails_mix_as_well_as_the_middle():
    shape, size, draws = 40.0, 5000, 400
    density = mw.Density(
        lambda x: (shape * x - np.exp(x)).sum(),
        np.full(size, np.log(shape)),
        gradient=lambda x: shape - np.exp(x),
    )
    fit = mw.sample(density, seed=1, chains=1, draws=draws)
    assert "skew" in str(fit.plan)
    standard = (fit.record.draws - digamma(shape)) / np.sqrt(polygamma(1, shape))
    for moment, expected in ((1, 0), (2, 1)):
        means = (standard**moment).mean(axis=2)
        assert abs(means.mean() - expected) < 5 * mw.diagnostics.mcse(means)
    assert np.median(mw.diagnostics.ess(standard[..., :300], "tail")) > 0.6 * draws
