import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose

from fermiac.inference.workflow.psis import left_out


@pytest.mark.parametrize(("draws", "efficiency"), [(30, 1.0), (400, 0.3), (4000, 1.4)])
def test_light_and_heavy_tails_match_arviz(draws, efficiency):
    values = -1000 - np.random.default_rng(1).normal(size=(draws, 70)) ** 2 * np.geomspace(1e-3, 20, 70)
    expected = array_stats.loo(values.T[:, None], r_eff=efficiency)
    assert_allclose(left_out(values, efficiency), expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(("heaviest", "k"), [(4000, 0), (2000, 0), (170, 0), (3, np.inf)])
def test_tied_weights_are_used_raw_and_judged_by_their_effective_number(heaviest, k):
    values = np.where(np.arange(4000) < heaviest, -9.0, -1.0)[:, None]
    assert_allclose(left_out(values, 1.0)[:2, 0], [-np.log(np.exp(-values).mean()), k])
