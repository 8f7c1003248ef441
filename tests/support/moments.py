"""Draws against known moments."""

import numpy as np

from fermiac.diagnostics import summarize


def least_ess(draws):
    statistics = summarize(draws)
    return min(statistics.ess_bulk.min(), statistics.ess_tail.min())


def errors(draws, mean, sd):
    """How far the first two moments of (chain, draw, ...) are from the truth, in standard errors."""
    z = (draws - mean) / sd
    first, second = summarize(z), summarize(z**2)
    return np.abs([first.mean / first.mcse_mean, (second.mean - 1) / second.mcse_mean])


def assert_moments(draws, mean, sd, ess=400):
    assert least_ess(draws) > ess
    assert errors(draws, mean, sd).max() < 5
