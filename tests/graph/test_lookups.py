import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

import fermiac as fm
from fermiac.compiler.evaluator import Workload
from fermiac.compiler.row_program import RowProgram
from fermiac.graph import evaluate, gradient, variable
from fermiac.graph.lookups import with_cheap_lookups
from fermiac.models import Posterior

RNG = np.random.default_rng(0)
ROWS, WIDTH = 120, 20
TABLE = RNG.uniform(0.5, 2, (6, WIDTH))
GROUP, OTHER, WORD = (RNG.integers(n, size=ROWS) for n in (5, 2, WIDTH))  # no row reads the table's last
EACH = np.arange(ROWS)
FORMS = {
    "normalised": lambda t, z: np.log(t[GROUP] / t[GROUP].sum(1, keepdims=True))[EACH, WORD],
    "softmax": lambda t, z: fm.math.softmax(t[GROUP] * t[0], axis=1)[EACH, WORD],
    "a check": lambda t, z: np.where((t[GROUP] > 0.55).all(1), t[0, 0], t[1, 1]),
    "two tables": lambda t, z: np.log(t[GROUP] + t[:2][OTHER] * TABLE[0])[EACH, WORD],
    "two indices": lambda t, z: np.exp(t.reshape(3, 2, -1)[GROUP % 3, OTHER]).sum(1),
    "a matrix of indices": lambda t, z: fm.math.logsumexp(t[GROUP.reshape(10, 12)], -1),
    "transposed": lambda t, z: np.log(t[GROUP]).T[WORD[::-1], EACH[::-1]],
    "an outer product": lambda t, z: np.tanh(t.ravel()[:, None] * t[1])[EACH[:, None], WORD[:2]],
    "a product": lambda t, z: np.exp(t[GROUP] @ TABLE.T).sum(1),
    "an unused NaN": lambda t, z: np.sqrt(t[GROUP]).sum(1),
    "a latent index": lambda t, z: np.log(t[z] / t[z].sum(1, keepdims=True))[EACH, WORD],
    "a latent and a plain index": lambda t, z: np.log(t.reshape(2, 3, -1)[OTHER, z % 3]).sum(1),
}


def value_and_slope(y, t, z):
    return [y, *gradient(np.sum(np.where(y == y, y * np.arange(y.size).reshape(y.shape), 0)), [t])]


@pytest.mark.parametrize("name", FORMS)
def test_values_and_gradients_stay_and_the_work_falls(name):
    t, z = variable(TABLE.shape), variable((ROWS,), "int")
    given = {t: TABLE.copy(), z: np.append(GROUP[3:], [-2, 6, -7]).astype(float)}  # two are out of range
    given[t][-1, 0] = -1
    before = FORMS[name](t, z)
    after = with_cheap_lookups(before)
    with np.errstate(all="ignore"):
        expected = evaluate(value_and_slope(before, t, z), given)
        interpreted = evaluate(value_and_slope(after, t, z), given)
    compiled = [np.empty((1, *x.shape)) for x in expected]
    RowProgram(value_and_slope(after, t, z), [t, z])([x[None] for x in given.values()], compiled)
    for wanted, one, other in zip(expected, interpreted, compiled, strict=True):
        assert_allclose(one, wanted, rtol=1e-10, atol=1e-10)
        assert_allclose(other[0], wanted, rtol=1e-10, atol=1e-10)
    assert Workload.of([after]).width < ROWS * WIDTH / 4


def topics(words, vocabulary, logit):
    rng = np.random.default_rng(1)
    document, word = rng.integers(4, size=words), rng.integers(vocabulary, size=words)

    @fm.model
    def model():
        theta = fm.latent("theta", fm.Dirichlet(np.ones(3)), shape=4)
        topic = fm.latent("topic", fm.Categorical(theta[document]))
        weights = fm.latent("weights", fm.Normal(0, 1), shape=(3, vocabulary))
        phi = fm.math.softmax(weights, axis=1)
        fm.observe("w", fm.Categorical(logit=weights[topic]) if logit else fm.Categorical(phi[topic]), word)

    return model(), document, word


@pytest.mark.parametrize("logit", [False, True])
@pytest.mark.parametrize("vocabulary", [5, 400])
def test_a_topic_model_is_the_sum_by_hand_and_never_holds_words_by_vocabulary(vocabulary, logit):
    model, document, word = topics(3000, vocabulary, logit)
    posterior = Posterior(model)
    point = RNG.normal(size=posterior.size)
    values = {name: x[0] for name, x in posterior.constrain(point[None], posterior.settings).items()}
    phi = np.exp(log_softmax(values["weights"], 1))
    terms = [*posterior.terms.values()]
    found = sum(evaluate(terms, posterior._given(point, posterior.settings)))
    assert_allclose(found, np.log((values["theta"][document] * phi[:, word].T).sum(1)).sum())
    assert Workload.of(terms).width <= 9 * 3000
