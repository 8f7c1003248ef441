"""`keep=`: a run that stores only some variables, and keeps running moments of the other latents."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.diagnostics.batch_means import Accumulator, Moments, scaled_by_quantiles
from fermiac.diagnostics.columns import printable
from fermiac.distributions.numerics import spans
from fermiac.errors import ModelError
from fermiac.graph import as_node
from fermiac.inference.runs.options import Options
from fermiac.inference.runs.warming import Warm
from fermiac.mcmc import Run, Transition
from fermiac.mcmc.run import SavedRun, Window
from fermiac.mcmc.state import Trace
from fermiac.models import Posterior
from fermiac.models.batch import typed
from fermiac.results.diagnosis import walker_order
from fermiac.runtime.parallel import blocks_of
from fermiac.target import Floats, Values

_CHUNK = 1 << 23  # coordinates and values in hand at once, which take 64 MB
_LONGEST, _SHORTEST = 500, 4  # draws of a chunk. The first sets the scale of the moments
_EXAMPLES = 8  # draws of each chain that stay whole, for finding the cause of divergences


def stored_names(options: Options, posterior: Posterior) -> list[str] | None:
    """The variables to store, in the model's order, or None for all."""
    known = posterior.joint.outputs
    for name in (names := options.get("keep") or known):
        if name not in known:
            choice = printable(", ".join(known))
            raise ModelError(f"keep names {name!r:.60}, which the fit does not hold: choose from {choice}")
    return [name for name in known if name in names] if set(known) - set(names) else None


class Selection:
    """Runs chains a chunk at a time. In its traces, the stored values take the place of the points."""

    def __init__(
        self, posterior: Posterior, names: Sequence[str], seed: int, had: int = 0, unstored: Any = None
    ) -> None:
        """A run that goes on `had` some draws, and what they left of the `unstored` latents."""
        outputs = posterior.joint.outputs
        self._posterior, self._seed, self._made = posterior, seed, had
        self.stored = {name: outputs[name] for name in names}
        self._others = {name: outputs[name] for name in posterior.latents if name not in names}
        for name in (name for name in posterior.gaps if name not in names):
            self._others[f"missing {name}"] = as_node(outputs[name].reshape(-1)[posterior.gaps[name]])
        self._others = {name: node for name, node in self._others.items() if node.size}
        self.unstored: dict[str, Mapping[str, Any]] = dict(unstored or {})
        self._examples: list[Floats] = []

    def _length(self, chains: int) -> int:
        values = sum(node.size for node in (*self.stored.values(), *self._others.values()))
        return min(max(_CHUNK // (chains * (self._posterior.size + values)), _SHORTEST), _LONGEST)

    def _record(
        self, run: Run, points: Floats, settings: Floats, key: list[int], nodes: Any
    ) -> dict[str, Floats]:
        """The nodes' values, shaped (chain, draw, element)."""
        rng, rows = np.random.default_rng([*key, self._seed]), points.reshape(-1, points.shape[2])
        with np.errstate(all="ignore"):
            values = self._posterior.record(rows, settings, rng, run.scheduler.cores, nodes)
        return {k: np.asarray(x, float).reshape(*points.shape[:2], nodes[k].size) for k, x in values.items()}

    def values(self, packed: Floats) -> Values:
        """The stored variables, from the points of one of its traces."""
        places = zip(self.stored.items(), spans(node.size for node in self.stored.values()), strict=True)
        return {
            name: np.ascontiguousarray(typed(node, packed[..., at]).reshape(packed.shape[:2] + node.shape))
            for (name, node), at in places
        }

    def narrowed(self, run: Run, warm: Warm) -> Warm:
        """The warm-up with only the stored values in its windows. The run gives its own up."""

        def narrow(number: int, points: Floats, settings: Floats) -> Floats:
            parts = [np.zeros((len(points), 0, sum(node.size for node in self.stored.values())))]
            for block in blocks_of(points.shape[1], self._length(len(points))):
                values = self._record(run, points[:, block], settings, [3, number, block.start], self.stored)
                parts.append(np.concatenate([*values.values()], 2))
            return np.concatenate(parts, 1)

        @functools.cache
        def windows() -> list[Window]:
            return [
                Window(trace._replace(points=narrow(i, trace.points, settings)), settings)
                for i, (trace, settings) in enumerate(warm.burn_in())
            ]

        if run.burn_in:  # or else it came from a checkpoint, and is repeated only if it is asked for
            windows()
            run.burn_in.clear()
        return warm._replace(burn_in=windows)

    def keep(self, run: Run, transition: Transition, draws: int, thin: int) -> tuple[Trace, SavedRun | None]:
        """As `Run.keep`. Walkers' draws come in one chunk, so that each walker's can be put together."""
        parts, state, done = list[Trace](), None, 0
        step = self._made + draws if "walker" in transition.stats else self._length(run.count)
        sums, last = dict[tuple[str, str], Accumulator](), dict[str, Floats]()
        try:
            while done < draws:
                wanted = min(step - self._made % step, draws - done)
                trace, after = run.keep(transition, wanted, thin)
                values = self._record(
                    run, trace.points, run.settings, [2, self._made], self.stored | self._others
                )
                order = walker_order(transition.read_stats(trace.stats))
                for name in self._others:
                    x = values.pop(name)
                    self._add(sums, name, "moments", x, draws, run)
                    if order is not None:
                        self._add(sums, name, "by_walker", x[:, order], draws, run)
                    last[name] = x[-1, -1].reshape(self._others[name].shape).copy()
                self._set_aside(run, trace.points)
                parts.append(trace._replace(points=np.concatenate([*values.values()], 2)))
                count = trace.points.shape[1]
                state, done, self._made = after, done + count, self._made + count
                if count < wanted:
                    break
        except KeyboardInterrupt:
            if not done:
                raise
        for (name, kind), accumulator in sums.items():
            found = {kind: [*accumulator.finish()], "last": last[name]}
            self.unstored = self.unstored | {name: {**self.unstored.get(name, {}), **found}}
        return parts[0].followed_by(*parts[1:]), state

    def _add(
        self, sums: dict[tuple[str, str], Accumulator], name: str, kind: str, x: Floats, draws: int, run: Run
    ) -> None:
        """Add a chunk to the moments of a stretch of `draws` draws, which go on from any earlier ones."""
        x = np.ascontiguousarray(x)
        if (name, kind) not in sums:
            earlier = self.unstored.get(name, {}).get(kind)
            sums[name, kind] = Accumulator(
                Moments(*earlier) if earlier else scaled_by_quantiles(x), len(x), draws
            )
        sums[name, kind].add(x, run.scheduler.cores)

    def _set_aside(self, run: Run, points: Floats) -> None:
        if run.modes.modes or run.modes.regions:  # whose audit follows the chains from draw to draw
            self._examples.append(points)
        else:
            self._examples = [*self._examples[1 - _EXAMPLES :], points[:, -1:].copy()]

    def examples(self) -> Floats:
        """Whole points of a few draws, or of all if the run has seen several modes."""
        return np.concatenate(self._examples, 1)
