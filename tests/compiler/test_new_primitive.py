"""A primitive from outside the package, with a body and two outputs, is one `Op` and one lowering."""

import numpy as np
import pytest
from support.graphs import check

import fermiac as fm
from fermiac.compiler.ir import select
from fermiac.compiler.lowering import LOWERINGS, Routine
from fermiac.compiler.storage import Memory, Registers
from fermiac.graph import as_node, evaluate, holds_node, scan, substitute, variable
from fermiac.graph.autodiff import pull_back
from fermiac.graph.node import make
from fermiac.graph.op import Op
from fermiac.graph.ops.outputs import Body, outputs_of
from fermiac.graph.ops.views import batched

TOLERANCE, MOST_STEPS = 1e-13, 500


def fixed_point(step, start, parameter):
    """Repeats `x = step(x, parameter)` until x settles. Gives x and the number of steps."""
    x, a = variable(), variable()
    return outputs_of(
        make(FIXED_POINT, [as_node(start), as_node(parameter)], Body([x], [a], [step(x, a)]), ())
    )


def plain_fixed_point(step, x, a):
    for count in range(1, MOST_STEPS + 1):
        x, before = step(x, a), x
        if abs(x - before) < TOLERANCE:
            return [x, np.float64(count)]
    raise AssertionError("no fixed point")


def interpret(node, start, parameter):
    def step(*values):
        return evaluate(node.param.results, dict(zip(node.param.inputs, values, strict=True)))[0]

    return plain_fixed_point(step, start, parameter)


def pullback(node, cotangents, wanted, guards):
    """By the implicit function theorem."""
    body = node.param
    slopes = pull_back([(body.results[0], as_node(1))], body.inputs, guards.inside(node, body.inputs))
    by_x, by_a = substitute(slopes, dict(zip(body.inputs, [outputs_of(node)[0], node.args[1]], strict=True)))
    return [cotangents[0] * by_a / (1 - by_x) if i else None for i in wanted]


def batch(node, size, *args):
    cases = zip(*(batched(new, old, size) for new, old in zip(args, node.args, strict=True)), strict=True)
    every = [outputs_of(make(FIXED_POINT, case, node.param, ())) for case in cases]
    return [np.stack(output) for output in zip(*every, strict=True)]


def lower(emitter, node):
    code, (x, a), results = emitter.code, node.param.inputs, [Memory.dense(emitter.code, ()) for _ in "xn"]
    start = emitter.value(node.args[0], ())
    with code.loop(MOST_STEPS) as loop:
        current, following = loop.carry(start), Registers((), code.depth)
        leaves = {x: Registers((), code.depth, {(): current}), a: emitter.alias(node.args[1])}
        emitter.emit(leaves, [(node.param.results[0], following)])
        loop.advance(current, new := following.load(()))
        results[0].store((), new)
        results[1].store((), (loop.counter + 1).cast("sitofp", "double"))
        loop.length = select(abs(new - current) < TOLERANCE, loop.counter, loop.length)
    return results


FIXED_POINT = Op(
    "fixed_point",
    interpret,
    batch=batch,
    pullback=pullback,
    outputs=lambda node: [((), "real"), ((), "int")],
    has_body=True,
)
LOWERINGS[FIXED_POINT] = Routine(lower)


def heron(x, a):
    return 0.5 * (x + a / x)


@pytest.mark.parametrize("step", [heron, lambda x, a: np.exp(-x) * np.tanh(a)])
def test_it_is_differentiated_batched_and_compiled(step):
    def twice(solve, a):
        x, count = solve(step, 1.0, a)
        return x * solve(step, x, a + x)[0], count

    check(lambda a: twice(fixed_point, a), 7.0, twin=lambda a: twice(plain_fixed_point, a), lanes=(4, 8))


def test_it_runs_inside_a_scan():
    def roots(rows):
        return scan(lambda c, row: (fixed_point(heron, 1.0, c + row)[0],) * 2, 0.0, rows)[1]

    def twin(rows):
        return scan(lambda c, row: (np.sqrt(c + row),) * 2, 0.0, rows)[1]

    check(roots, np.arange(1.0, 4), twin=twin)


def test_a_model_can_use_it():
    @fm.model
    def model(root):
        fm.observe("y", fm.Normal(root(fm.latent("a", fm.LogNormal(0, 1))), 1), np.arange(3.0))

    def root(a):  # a model also runs on plain numbers
        return (fixed_point if holds_node(a) else plain_fixed_point)(heron, 1.0, a)[0]

    found = model(root).grad(a=2.0)
    assert found == pytest.approx(model(np.sqrt).grad(a=2.0))
