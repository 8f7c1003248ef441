import numpy as np
from scipy import stats

from fermiac.modeling.forward.noise import Noise


def test_long_runs_are_box_muller_normals():
    z = Noise(np.random.SFC64(1)).standard_normal((3, 100_001))
    u, v = np.random.Generator(np.random.SFC64(1)).random((2, 8192))
    exact = np.sqrt(-2 * np.log1p(-u)) * np.exp(2j * np.pi * (v - 0.5))
    np.testing.assert_allclose(z[0, :16384], np.append(exact.real, exact.imag), atol=1e-14)
    assert z.shape == (3, 100_001) and len(np.unique(z)) == z.size
    assert stats.kstest(z.ravel(), "norm").pvalue > 0.001
