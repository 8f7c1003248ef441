"""`fm.scan` with a length in place of rows, and with dicts."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats
from support.graphs import check

import fermiac as fm

RAIN = np.cos(np.arange(300.0))


def test_a_length_in_place_of_rows():
    def powers(rate):
        return fm.scan(lambda x, nothing: (x * rate if nothing is None else 0, x), 1.0, length=6)

    check(powers, 0.9, twin=lambda rate: (rate**6, rate ** np.arange(6)))
    assert powers(2.0)[0] == 64
    assert fm.scan(lambda x, _: (x + 1, x), 3.0, length=0)[0] == 3


def reservoir(leak, steps):
    def step(state, row):
        lost = leak * state["water"]
        return {"lost": state["lost"] + lost, "water": state["water"] - lost + row["rain"]}, {"flow": (lost,)}

    return fm.scan(step, {"water": 1.0, "lost": 0.0}, {"rain": RAIN[:steps]}, length=steps)


def flows(leak, steps):
    return leak * np.convolve(np.r_[1, RAIN], (1 - leak) ** np.arange(steps))[:steps]


@pytest.mark.parametrize("steps", [5, 300])
def test_dicts_whose_keys_come_in_any_order(steps):
    @fm.model
    def model():
        last, outs = reservoir(fm.latent("leak", fm.Uniform(0, 1)), steps)
        fm.observe("y", fm.Normal(outs["flow"][0] + last["lost"], 1), np.zeros(steps))

    expected = flows(0.3, steps)
    np.testing.assert_allclose(reservoir(0.3, steps)[1]["flow"][0], expected, atol=1e-12)
    assert model().logp(leak=0.3) == pytest.approx(stats.norm.logpdf(expected + expected.sum()).sum())


def test_a_named_tuple_keeps_its_names():
    class State(NamedTuple):
        a: float
        b: float

    def fibonacci(start):
        return fm.scan(lambda s, _: (State(s.b, s.a + s.b), None), State(start, start), length=8)[0].b

    check(fibonacci, 1.0, twin=lambda start: 55 * start)


def test_state_outside_the_carry_is_still_found():
    @fm.model
    def model():
        seen, rate = [], fm.latent("rate", fm.Normal(0, 1))
        last, _ = fm.scan(lambda x, _: (x * rate + (seen.append(0) or len(seen)), None), 0.0, length=9)
        fm.observe("y", fm.Normal(last, 1), 0.0)

    with pytest.raises(fm.ModelError, match="step"):
        model().logp(rate=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "length=n gives n steps"),
        ({"length": 2.5}, "whole number of steps"),
        ({"length": 2, "xs": RAIN}, "xs of another length"),
        ({"length": 2}, "a carry like the first one"),
    ],
)
def test_a_wrong_call_says_why(options, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.scan(lambda state, _: ({"b": 0.0}, None), {"a": 0.0}, **options)
