"""Gradients where data hold exact zeros, so that the chain rule meets 0 times infinity."""

import numpy as np
import pytest
import scipy.special as sp
from support.graphs import check

import fermiac as fm
from fermiac import Normal, latent, observe
from fermiac.compiler import build
from fermiac.graph import evaluate, gradient, scan, toposort, variable

rng = np.random.default_rng(0)
SPEND = np.array([0, 0, 0.5, 1, 0, 2, 0.3, 0, 1.5])
POINTS = rng.random((6, 2))
INPUTS = rng.random((18, 17)) * (rng.random((18, 17)) > 0.03)


def gaps(k):
    return (POINTS[:, None] - POINTS) / k


def expanded_distance(k, s):
    z = POINTS / k
    squares = (z * z).sum(1)
    return np.sqrt(np.where(np.eye(6), squares - squares[:, None], -2 * z @ z.T + squares + squares[:, None]))


def adstock(k):
    return scan(lambda c, x: (0.5 * k * c + x,) * 2, 0.0, SPEND)[1]


CURVES = {
    "power": lambda k, s: (SPEND / k) ** s,
    "hill": lambda k, s: (SPEND / k) ** s / (1 + (SPEND / k) ** s),
    "hill by a negative power": lambda k, s: 1 / (1 + (SPEND / k) ** -s),
    "hill by a quotient": lambda k, s: 1 / (1 + (k / SPEND) ** s),
    "hill by logs": lambda k, s: sp.expit(s * np.log(SPEND / k)),
    "hill by logs of data": lambda k, s: 1 / (1 + np.exp(-s * (np.log(SPEND) - np.log(k)))),
    "power by logs": lambda k, s: np.exp(s * np.log(SPEND * k)),
    "power of a scalar": lambda k, s: np.exp(s * np.log(0.0)) + (0.0 * k) ** s,
    "log of a rise": lambda k, s: np.exp(s * np.log(1 - np.exp(-k * SPEND))),
    "log of one rise": lambda k, s: np.exp(s * np.log(1 - np.exp(-k * SPEND[0]))),
    "decay": lambda k, s: s ** (k / SPEND) + np.exp(-s * k / SPEND) + np.tanh(k / SPEND),
    "angle of a quotient": lambda k, s: np.arctan(k / SPEND) + np.arctan2(k / SPEND, s),
    "sum of logs": lambda k, s: np.logaddexp(s * np.log(SPEND * k), k),
    "masked log": lambda k, s: np.where(SPEND > 0, s * np.log(SPEND * k), 0) + sp.xlogy(SPEND, SPEND * k),
    "roots": lambda k, s: np.sqrt(k * SPEND) + np.cbrt(s * SPEND) + abs(k * SPEND) ** s,
    "distance": lambda k, s: np.exp(-np.sqrt((gaps(k) ** 2).sum(-1))),
    "expanded distance": expanded_distance,
    "norm": lambda k, s: np.linalg.norm(gaps(k), axis=-1) ** s,
    "hypot": lambda k, s: np.hypot(gaps(k)[..., 0], gaps(s)[..., 1]),
    "angle": lambda k, s: np.arctan2(k * SPEND, s * SPEND),
    "arcs": lambda k, s: np.arccos(1 - k * SPEND / 4) + np.arccosh(1 + s * SPEND),
    "deviation": lambda k, s: np.std(k * np.stack([SPEND, 2 * SPEND]), axis=0),
    "normal cdf": lambda k, s: sp.ndtr(s * np.log(SPEND / k)) + sp.erf(k / SPEND),
    "reciprocal gamma": lambda k, s: np.exp(-s * sp.gammaln(k * SPEND)),
    "gamma cdf": lambda k, s: sp.gammainc(s, k * SPEND) + 2 * sp.gammaincc(s, k * SPEND),
    "beta cdf": lambda k, s: sp.betainc(s, k, k * SPEND / 4),
    "root of a product": lambda k, s: np.sqrt(np.outer(SPEND, SPEND) @ (k * SPEND)),
    "product of logs": lambda k, s: np.exp(np.log(INPUTS * k) @ (s * np.full(17, 0.1))),
    "product of logs of data": lambda k, s: np.exp(np.log(INPUTS) @ (s * np.full((17, 16), 0.1))),
    "power of a scan": lambda k, s: adstock(k) ** s + 1 / (1 + (k / adstock(k)) ** s),
    "power in a scan": lambda k, s: scan(lambda c, x: ((k * c) ** s + x,) * 2, 0.0, SPEND)[1],
    "hill in a scan": lambda k, s: scan(lambda c, x: (1 / (1 + (k / c) ** s) + x,) * 2, 0.0, SPEND)[1],
    "scan of logs": lambda k, s: np.exp(scan(lambda c, x: (s * c + np.log(k * x),) * 2, 0.0, SPEND[2:])[1]),
    "infinite carry": lambda k, s: np.exp(
        scan(lambda c, x: (np.logaddexp(s * c, np.log(k * x)),) * 2, -np.inf, SPEND)[1]
    ),
}


@pytest.mark.parametrize("name", CURVES)
def test_the_gradient_is_that_of_finite_differences(name):
    with np.errstate(all="ignore"):
        check(CURVES[name], 0.7, 0.6)


@pytest.mark.parametrize("root", [np.sqrt, lambda x: x**0.3])
def test_a_slope_that_is_truly_infinite_stays_so(root):
    x, compiled = variable((2,)), np.empty(2)
    output = root(x).sum()
    build([[x]], [], output, [x])(np.zeros(2), compiled)
    assert (compiled == np.inf).all()
    assert (evaluate(gradient(output, [x]), {x: np.zeros(2)})[0] == np.inf).all()


def test_data_with_zeros_do_not_reuse_the_code_for_data_without():
    for dose in np.array([1.0, 2]), np.array([1.0, 0]):
        k, slope = variable(), np.empty(1)
        build([[k]], [], np.exp(-k / dose).sum(), [k])(np.zeros(1) + 2, slope)
        assert slope[0] == pytest.approx(-sum(np.exp(-2 / x) / x for x in dose if x))


def test_a_scan_that_resets_its_carry_forgets_an_infinity():
    rows = variable(SPEND.shape)
    totals = scan(lambda c, row: (np.where(row[1], c, 0) + row[0],) * 2, np.inf, (rows, SPEND > 0))[1]
    assert list(evaluate([totals], {rows: np.ones(9)})[0]) == [1, 1, 2, 3, 1, 2, 3, 1, 2]


def test_ordinary_gradients_have_no_guards():
    beta, log_sigma = variable((2,)), variable()
    mean, sigma = np.exp(POINTS @ beta), np.exp(log_sigma)
    output = np.sum(np.log1p(np.exp((POINTS[:, 0] - mean) / sigma)) - np.log(sigma))
    assert not any(x.kind == "bool" for x in toposort(gradient(output, [beta, log_sigma])))


@fm.model
def saturation(x, y):
    observe("y", Normal((x / latent("k", fm.LogNormal(0, 1))) ** latent("s", fm.Gamma(3, 2)), 0.25), y)


def test_rows_of_zero_spend_add_nothing_to_the_gradient():
    x, y = np.array([0.0, 0.5, 1]), np.array([0.1, 0.8, 1.3])
    assert saturation(x, y).grad(s=0.5, k=0.7) == pytest.approx(saturation(x[1:], y[1:]).grad(s=0.5, k=0.7))


def test_a_saturation_curve_with_zero_spend_is_sampled():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 4, 200) * (rng.random(200) < 0.7)
    y = rng.normal((x / 0.7) ** 0.5, 0.25)
    fit = fm.sample(saturation(x, y), rng=1)
    k, s = np.meshgrid(np.linspace(0.4, 1.1, 150), np.linspace(0.3, 0.7, 150))
    log_weights = fm.LogNormal(0, 1).logpdf(k) + fm.Gamma(3, 2).logpdf(s)
    log_weights -= 8 * ((y - (x / k[..., None]) ** s[..., None]) ** 2).sum(-1)
    exact = np.average(s, weights=np.exp(log_weights - log_weights.max()))
    assert fit.ok
    assert fit["s"].mean() == pytest.approx(exact, abs=0.25 * fit["s"].std())


def test_an_exponential_kernel_has_its_gradient():
    @fm.model
    def field(y):
        distance = np.sqrt((gaps(latent("length", fm.LogNormal(0, 1), shape=2)) ** 2).sum(-1))
        observe("y", fm.MvNormal(0, np.exp(-distance) + 0.1 * np.eye(len(y))), y)

    model = field(np.arange(6.0))
    slope = (model.logp(length=[1 + 1e-6, 1]) - model.logp(length=[1 - 1e-6, 1])) / 2e-6
    assert model.grad(length=[1.0, 1.0])["length"][0] == pytest.approx(slope, rel=1e-5)
