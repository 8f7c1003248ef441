"""A call of `sample` for each sampler. As a script it makes one, with a checkpoint: `name path`."""

import sys
import warnings

import numpy as np
from support.workflow import coin, grouped, grouped_data, line, line_data

import fermiac as fm
from fermiac.io.log import Log
from fermiac.mcmc import scheduler


def with_a_gap():
    group, y = grouped_data()
    y[3] = np.nan
    return grouped(group, y)


@fm.model
def unknown_count(seen):
    count = fm.latent("count", fm.Poisson(20_000))  # too many values to sum
    fm.observe("seen", fm.Binomial(count, fm.latent("p", fm.Beta(5, 10_000))), seen)


def opaque(x):
    return -0.5 * float(x[0]) ** 2 - abs(float(x[1]))


CALLS = {
    "NUTS": lambda: (with_a_gap(), {}),
    "whole numbers": lambda: (unknown_count([9, 12]), {"thin": 2}),
    "Metropolis": lambda: (line(*line_data()), {"sampler": fm.Metropolis()}),
    "untuned": lambda: (coin(57, 100), {"sampler": fm.Metropolis(scale=0.3, tune=False)}),
    "independent": lambda: (coin(57, 100), {"sampler": fm.Metropolis(independent=fm.Beta(2, 2)), "thin": 3}),
    "no gradient": lambda: (opaque, {"init": np.ones(2), "chains": 2}),
    "Ensemble": lambda: (line(*line_data()), {"sampler": fm.Ensemble()}),
    "SMC": lambda: (line(*line_data()), {"sampler": fm.SMC(particles=100)}),
}


def quietly(function, *arguments, **options):
    """Runs this short are flagged, which is beside the point of their tests."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fm.FitWarning)
        return function(*arguments, **options)


def sampled(name, draws=200, **changes):
    target, options = CALLS[name]()
    return quietly(fm.sample, target, draws, **{"rng": 1, **options, **changes})


def assert_same(fit, other):
    for part in dict, lambda x: x.stats, lambda x: x.warmup, lambda x: x.warmup_stats:
        np.testing.assert_equal(dict(part(fit)), dict(part(other)))
        assert [(k, x.dtype) for k, x in part(fit).items()] == [(k, x.dtype) for k, x in part(other).items()]
    assert repr(fit) == repr(other)


def write_at_once(patch=setattr):
    """Write each record as it comes, so that even a brief run can be killed halfway."""
    append = Log.append
    patch(Log, "append", lambda log, record: (append(log, record), log._writer.submit(int).result()))


if __name__ == "__main__":
    scheduler.ROUND_SECONDS = 1e-9  # a record for each draw, so that a kill finds the run at work
    write_at_once()
    sampled(sys.argv[1], checkpoint=sys.argv[2])
    sys.stdin.read()
