"""Checks that one NumPy function means the same to NumPy, the interpreter and the compiler."""

import ctypes
import mmap
import sys

import numpy as np
from numpy.testing import assert_allclose

from fermiac.compiler import build
from fermiac.graph import as_node, evaluate, gradient, variable, vmap

_KINDS = {"f": "real", "i": "int", "b": "bool"}
_CANARY = 1.2345e300


class Fenced:
    """NaNs with an unreadable page right after them, or right before, and canaries on the other side."""

    def __init__(self, words, after):
        page = mmap.PAGESIZE
        inner = (8 * words // page + 2) * page
        self.whole = np.frombuffer(mmap.mmap(-1, inner + 2 * page))
        self.open = self.whole[page // 8 : -page // 8]
        self.open[:] = _CANARY
        self.span = slice(len(self.open) - words, None) if after else slice(words)
        self.array = self.open[self.span]
        self.array[:] = np.nan
        self.address = self.open.ctypes.data + 8 * (self.span.start or 0)
        if sys.platform != "win32":
            for start in 0, page + inner:
                fence = ctypes.c_void_p(self.whole.ctypes.data + start)
                assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(page), 0) == 0

    def intact(self):
        return (np.delete(self.open, self.span) == _CANARY).all()


def run_fenced(program, values, shapes):
    """A program's outputs. It runs with fences on each side, on scratch full of NaN and on used scratch."""
    arena, found = program._arena, []
    call = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * (2 + len(values) + len(shapes)))
    for after in True, False:
        given = [arena, *(np.ravel(value).astype(float) for value in values)]
        data, *inputs = constant = [Fenced(array.size, after) for array in given]
        for fenced, array in zip(constant, given, strict=True):
            fenced.array[:] = array
        scratch = Fenced(program.scratch_words, after)
        for _ in range(2):
            outputs = [Fenced(int(np.prod(shape)), after) for shape in shapes]
            origin = data.address + program.data - arena.ctypes.data
            assert call(program.address)(origin, *[x.address for x in (scratch, *inputs, *outputs)]) == 0
            assert all(x.intact() for x in (*constant, scratch, *outputs))
            assert all(x.array.tobytes() == a.tobytes() for x, a in zip(constant, given, strict=True))
            found.append([x.array.reshape(shape).copy() for x, shape in zip(outputs, shapes, strict=True)])
    for again in found[1:]:
        np.testing.assert_equal(again, found[0])
    return found[0]


def assert_same(found, expected, tolerance=1e-9):
    for a, b in zip(found, expected, strict=True):
        a, b = np.asarray(a, float), np.asarray(b, float)
        assert a.shape == b.shape
        assert_allclose(a, b, tolerance, tolerance * np.max(abs(b[np.isfinite(b)]), initial=1))


def _listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def check(function, *values, lanes=(0,), twin=None, smooth=True):
    """Values, gradients and batches of `function` agree with those of its `twin`, by default itself."""
    rng = np.random.default_rng(0)
    values = [np.asarray(value) for value in values]

    @np.errstate(all="ignore")
    def plain(*args):
        return _listed((twin or function)(*args))

    inputs = [variable(value.shape, _KINDS[value.dtype.kind]) for value in values]
    outputs = [as_node(output) for output in _listed(function(*inputs))]
    given = dict(zip(inputs, values, strict=True))
    expected = plain(*values)
    assert [output.shape for output in outputs] == [np.shape(value) for value in expected]
    assert_same(evaluate(outputs, given), expected)

    weights = [rng.normal(size=output.shape) for output in outputs]

    def score(results):
        return sum((np.sum(weight * x) for weight, x in zip(weights, results, strict=True)), 0.0)

    def moved(directions, step):
        return [given[x] + step * directions[x] if x in directions else given[x] for x in inputs]

    objective, reals = as_node(score(outputs)), [x for x in inputs if x.kind == "real"]
    nodes = gradient(objective, reals)
    slopes = evaluate(nodes, given)
    for x, slope in zip(reals, slopes, strict=True) if smooth else ():
        direction = {x: rng.normal(size=x.shape)}
        difference = (score(plain(*moved(direction, 1e-6))) - score(plain(*moved(direction, -1e-6)))) / 2e-6
        noise = 1e-7 * (1 + sum(np.abs(value).sum() for value in expected))
        assert_allclose(np.sum(slope * direction[x]), difference, 1e-5, noise, equal_nan=False)

    flat = np.concatenate([np.zeros(0), *map(np.ravel, slopes)])
    for width in lanes:
        program = build([[x] for x in inputs], [[x] for x in outputs], objective, reals, width)
        assert_same(run_fenced(program, values, [*(x.shape for x in outputs), flat.shape]), [*expected, flat])

    size = (1, 3, 6)[values[0].size % 3]
    for varied in inputs, inputs[:1], inputs[-1:]:
        cases = {x: [_another(given[x], rng) for _ in range(size)] for x in varied}
        wide = {x: variable((size, *x.shape), x.kind) for x in varied}
        batch = vmap(outputs + nodes, wide, size)
        every = [evaluate(outputs + nodes, given | {x: cases[x][i] for x in varied}) for i in range(size)]
        stacked = [np.stack(column) for column in zip(*every, strict=True)]
        wide_given = given | {wide[x]: np.stack(cases[x]) for x in varied}
        assert_same(evaluate(batch, wide_given), stacked)
        if len(inputs) == 1:
            break
    if len(lanes) > 1:
        program = build([[x] for x in wide_given], [[x] for x in batch], lanes=lanes[-1])
        assert_same(run_fenced(program, list(wide_given.values()), [x.shape for x in batch]), stacked)


def _another(value, rng):
    return (
        value * (1 + 1e-3 * rng.normal())
        if value.dtype == float
        else rng.permuted(value.ravel()).reshape(value.shape)
    )
