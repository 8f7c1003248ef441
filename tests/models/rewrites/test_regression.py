import numpy as np
import pytest
from numpy.testing import assert_allclose

import fermiac as fm
from fermiac.graph import evaluate
from fermiac.models.rewrites.regression import regression_of

RNG = np.random.default_rng(0)
X, GROUP, Y = RNG.normal(size=(90, 3)), RNG.integers(3, size=90), RNG.integers(2, size=90)
LINEAR = {
    "a product and an offset": lambda a, b: a + X @ b - 2 * X[:, 0] + 0.3,
    "columns one by one": lambda a, b: np.exp(a) * X[:, 0] * X[:, 1] - (X * b).sum(1) / 3,
    "levels": lambda a, b: a + a * b[GROUP] + b[GROUP[::-1]] * X[:, 1],
    "a known matrix": lambda a, b: a * X[:, 0] + X @ np.ones(3),
}
OTHERS = {
    "a curve": lambda a, b: np.tanh(X @ b) + a,
    "levels that multiply": lambda a, b: b[GROUP] * b[GROUP[::-1]] + a,
    "too many columns": lambda a, b: a + X @ b + X**2 @ b + X**3 @ b,
}


def found(form):
    @fm.model
    def model():
        a, b = fm.latent("a", fm.Normal(0, 1)), fm.latent("b", fm.Normal(0, 1), shape=3)
        fm.observe("y", fm.Bernoulli(logit=form(a, b)), np.append(np.nan, Y[1:]))

    joint = model().joint
    return regression_of(joint.terms[0], 8), [site.node for site in joint.unknowns]


@pytest.mark.parametrize("name", LINEAR)
def test_the_design_gives_the_predictor_of_the_rows_that_are_present(name):
    (regression, coefficients), latents = found(LINEAR[name])
    values = np.float64(0.7), RNG.normal(size=3)
    (beta,) = evaluate([coefficients], dict(zip(latents, values, strict=True)))
    assert_allclose(regression.design @ beta + regression.offset, LINEAR[name](*values)[1:])


@pytest.mark.parametrize("name", OTHERS)
def test_other_predictors_are_left_alone(name):
    assert found(OTHERS[name])[0] is None
