"""What mypy makes of users' code. Each wrong line ignores its error, and an unused ignore is an error too."""

import numpy as np
from numpy.typing import NDArray

import fermiac as fm
from fermiac.distributions.numerics import weighted
from fermiac.graph import Array


class Column:
    """Like a pandas column, which is untyped without its stubs."""

    def __array__(self) -> NDArray[np.float64]:
        return np.ones(2)


def right(x: NDArray[np.float64], group: NDArray[np.int64], column: Column) -> Array:
    a = fm.latent("a", fm.Normal(0, [1, 2]))
    b = fm.latent("b", fm.MvNormal([0.0, a[0]], [[1, 0], [0, 1]]))
    sigma = fm.latent("sigma", fm.Gamma(np.float64(2), column))
    sigma = np.exp(sigma) + abs(a).sum()
    mu = 1 + a[group] * x - b @ x / 2**sigma
    mu += np.where((x > 0) & ~(a < 1), -a, a.mean())
    fm.Bernoulli(logit=fm.math.softplus(mu)).logpdf([0, 1])
    return fm.observe("y", fm.Truncated(fm.Normal(mu, sigma), 0, None), column)


def wrong(x: Array, y: Array) -> None:
    fm.Normal("0", 1)  # type: ignore[arg-type]
    fm.Normal(None, 1)  # type: ignore[arg-type]
    fm.Normal(fm.Normal(0, 1), 1)  # type: ignore[arg-type]
    fm.Normal(0, 1).logpdf("1")  # type: ignore[arg-type]
    weighted(x, y.shape)  # type: ignore[arg-type]
    x.summ()  # type: ignore[union-attr]
    x + "1"  # type: ignore[arg-type, operator]
    (x * y - 1).summ()  # type: ignore[union-attr]
    (x / y).upper()  # type: ignore[union-attr]
    print((2 * x**2 @ y).shap)  # type: ignore[union-attr]
