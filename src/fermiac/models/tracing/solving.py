"""`fm.ode` and `fm.root`. They work on plain numbers too."""

from collections.abc import Callable, Sequence
from typing import Any

from fermiac.errors import guided
from fermiac.graph import IN_STEP, Array, ArrayLike
from fermiac.graph.listener import LISTENER
from fermiac.models.tracing.handlers import Handler
from fermiac.solvers import InitialValueProblem, Problem, RootProblem
from fermiac.solvers.initial_value import Accuracy


@guided
def ode(
    f: Callable[..., Any],
    y0: ArrayLike,
    times: ArrayLike,
    *,
    args: Sequence[Any] = (),
    t0: ArrayLike = 0,
    jumps: Sequence[ArrayLike] | None = None,
    system: ArrayLike | None = None,
    rtol: float = 1e-6,
    atol: ArrayLike = 1e-9,
    max_steps: int = 50_000,
) -> Array:
    """The solution of `dy/dt = f(t, y, *args)` from `y0` at `t0`, with a row for each of `times`.

    `f` is written in NumPy, and may use latents from around it. The method suits stiff equations too.
    `jumps=(when, amounts)` adds `amounts[i]` to the state just after `when[i]`, as a dose does.

    With `system=`, integer codes beside `times`, the first axis of `y0` and of each of `args` runs over
    independent systems, such as patients. `f` sees one at a time, and `jumps` takes codes as a third entry.

    A solve that fails, or needs more than `max_steps`, is a rejection in a model and an error outside one.
    """
    return _solved(
        InitialValueProblem(f, y0, times, args, t0, jumps, system, Accuracy(rtol, atol, max_steps))
    )


@guided
def root(
    f: Callable[..., Any],
    start: ArrayLike,
    *,
    args: Sequence[Any] = (),
    bounds: Sequence[ArrayLike | None] | None = None,
) -> Array:
    """The `x` near `start` with `f(x, *args) = 0`, with gradients by the implicit function theorem.

    With `bounds=(lower, upper)`, each element is solved apart, between its bounds. To find no root is a
    rejection in a model and an error outside one.
    """
    return _solved(RootProblem(f, start, args, bounds))


def _solved(problem: Problem) -> Array:
    handler = LISTENER.get()
    return handler.solve(problem) if isinstance(handler, Handler) and not IN_STEP.get() else problem.solve()
