"""Independent Metropolis proposals, drawn in the variables' own space."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.mcmc.metropolis import walks
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Round, Transition
from fermiac.target import Floats, Target, Values

_BLOCK = 1000  # proposals come in blocks of a fixed size, so that rounds may be cut anywhere
_DISTANCES = np.geomspace(1e-12, 1e12, 500)  # beyond a proposal's ends, at which the density must be 0


def check_proposal(proposal: object) -> None:
    """Refuse what is not a distribution."""
    if isinstance(proposal, type) or not all(
        hasattr(proposal, name) for name in ("sample", "logpdf", "support")
    ):
        raise ModelError(
            "independent= takes a distribution such as fm.Uniform(0, 1), or a dict of them by name, "
            f"not {proposal!r}"
        )


def by_name(proposals: Any, target: Target) -> dict[str, Any]:
    """One proposal for each variable. A latent that is summed out needs none, so the result may be empty."""
    names = [name for name in target.shapes if not name.startswith("/")]
    for gap in (name.partition("/")[0] for name in names if "/" in name):
        raise ModelError(
            f"independent= has no proposal for the missing values of {gap}: declare them with fm.latent, "
            "or leave out independent="
        )
    if not isinstance(proposals, Mapping):
        if len(names) > 1:
            raise ModelError(f"independent= needs a dict with a proposal for each of {', '.join(names)}")
        proposals = dict.fromkeys(names, proposals)
    if not set(names) <= set(proposals) <= {*names, *target.latents}:
        raise ModelError(
            f"independent= has proposals for {list(proposals)}, but it needs one for each of "
            f"{names or list(target.latents)}"
        )
    return {name: proposals[name] for name in names}


def notes_on(proposals: Any, target: Target) -> list[str]:
    """A line for the printed fit about proposals that are not needed."""
    names = proposals if isinstance(proposals, Mapping) else target.latents if proposals is not None else ()
    unused = [name for name in names if name not in target.shapes]
    return [f"Exact draws take the place of independent proposals for {', '.join(unused)}."] if unused else []


def check_cover(name: str, proposal: Any, run: Run) -> None:
    """Refuse a proposal that does not reach wherever the variable can be."""
    target = run.target
    shape, own = target.shapes[name], tuple(getattr(proposal, "shape", ()))
    if shape[len(shape) - len(own) :] != own:
        raise ModelError(f"{name} has shape {shape} but its proposal has shape {own}: make them match")
    (lower, upper), (low, high) = _bounds(target.support(name)), _bounds(proposal.support)
    if (np.any(low > lower) or np.any(high < upper)) and not _vanishes_outside(name, low, high, run):
        raise ModelError(
            f"the proposal for {name} covers {low} to {high}, but {name} ranges from {lower} to {upper}: "
            "choose a wider proposal, or bound the variable"
        )


def _vanishes_outside(name: str, low: Any, high: Any, run: Run) -> bool:
    """Whether the density of a lone number is 0 at every distance from these ends, as a coin's is."""
    if run.target.size != 1 or run.target.discrete or run.target.shapes[name]:
        return False
    outside = np.concatenate([low - _DISTANCES * (1 + abs(low)), high + _DISTANCES * (1 + abs(high))])
    points = run.target.unconstrain({name: outside}, np.zeros((len(outside), 1)), run.settings)
    try:
        values, _ = run.evaluate(points[None, np.isfinite(points[:, 0])], gradient=False)
    except (ValueError, ArithmeticError):  # such a function needs its bounds declared
        return False
    return not np.any(values > -np.inf)


def _bounds(support: tuple[Any, Any]) -> tuple[Any, Any]:
    lower, upper = support
    return -math.inf if lower is None else lower, math.inf if upper is None else upper


class Independent:
    """A supply of proposals for chains that have been placed."""

    def __init__(self, proposals: dict[str, Any], run: Run) -> None:
        self._proposals, self._run = proposals, run
        values = run.target.constrain(run.chains.points, run.settings)
        for name, proposal in proposals.items():
            if (values[name].dtype.kind in "iub") != bool(getattr(proposal, "discrete", False)):
                raise ModelError(f"{name} and its proposal must be both discrete or both continuous")
        self._held = self._log_density(values, run.chains.points)
        if not np.isfinite(self._held).all():
            raise ModelError(f"the proposals for {list(proposals)} cannot reach the start: choose wider ones")
        self._points = np.empty((run.count, 0, run.chains.points.shape[1]))
        self._log_q = np.empty((run.count, 0))

    def transition(self) -> Transition:
        """The move that uses these proposals up."""
        return Transition(self._prepare, False, walks.STATS, save=self._saved, carried=[self._held])

    def _saved(self) -> dict[str, Any]:
        return {"held": self._held.copy(), "points": self._points.copy(), "log_q": self._log_q.copy()}

    def restore(self, saved: Mapping[str, Any]) -> Transition:
        """The move that goes on with the proposals that were left over."""
        self._held[:], self._log_q = saved["held"], saved["log_q"]
        self._points = saved["points"].reshape(self._run.count, self._log_q.shape[1], self._points.shape[2])
        return self.transition()

    def _prepare(self, span: Round) -> tuple[Any, tuple[Any, ...]]:
        steps = (span.end - span.begin) * span.thin
        blocks = [(self._points, self._log_q)]
        blocks += [self._block() for _ in range(self._log_q.shape[1], steps, _BLOCK)]
        points, log_q = (np.concatenate(parts, axis=1) for parts in zip(*blocks, strict=True))
        self._points, self._log_q = points[:, steps:], log_q[:, steps:]
        return walks.jump, (walks.Proposals(points, log_q, self._held), np.empty(self._run.target.size))

    def _block(self) -> tuple[Floats, Floats]:
        run, width = self._run, self._points.shape[2]
        count = run.count * _BLOCK
        values = {name: self._draw(name, count) for name in self._proposals}
        points = run.target.unconstrain(values, np.zeros((count, width)), run.settings)
        valid = np.isfinite(points).all(axis=1)
        points[~valid] = 0.0
        log_q = np.where(valid, self._log_density(values, points), np.nan)
        return points.reshape(run.count, -1, width), log_q.reshape(run.count, -1)

    def _draw(self, name: str, count: int) -> Any:
        proposal, shape = self._proposals[name], self._run.target.shapes[name]
        copies = math.prod(shape) // math.prod(getattr(proposal, "shape", ()))
        return np.reshape(proposal.sample(count * copies, rng=self._run.rng), (count, *shape))

    def _log_density(self, values: Values, points: Floats) -> Floats:
        """The proposals' density over points, which has the same Jacobian as the target's."""
        total = np.array(self._run.target.log_jacobian(points, self._run.settings), dtype=float)
        for name, proposal in self._proposals.items():
            total += np.reshape(proposal.logpdf(values[name]), (len(points), -1)).sum(axis=1)
        return total
