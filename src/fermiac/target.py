"""The interface between models and samplers.

A sampler sees *points*: flat float64 vectors of `size` unbounded coordinates followed by `discrete` whole
numbers. What a point means depends on the chain's *settings*: the temperature, then any centring weights.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Values = dict[str, NDArray[Any]]

#: status = density(data, scratch, settings, point, value, gradient)
#:
#: `value` receives the log prior (with the Jacobian) and the log likelihood. `gradient` receives the `size`
#: derivatives of `prior + temperature * likelihood`. A value that is not finite is a rejection. After a
#: status other than 0, the sampler drops its transition, stops, and calls `Target.raise_failure`.
DENSITY = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 6)


class Entry(NamedTuple):
    """A C entry point of type `DENSITY`, valid for as long as its target lives."""

    address: int
    data: int
    scratch: int  # float64 words of zeroed memory that each thread brings


class Target(ABC):
    """A log density over points, and the way between points and the user's variables."""

    size: int
    discrete: int = 0
    settings: Floats  # those that a chain starts with
    shapes: Mapping[str, tuple[int, ...]]  # of the variables that points stand for
    latents: tuple[str, ...] = ()  # all that the user declared, with those that are summed out
    has_gradient: bool
    compiled: bool  # if not, the entry calls back into Python, and threads do not help
    standardised: bool = False  # whether the points are known to be nearly standard normal

    @abstractmethod
    def entry(self, gradient: bool) -> Entry:
        """The density as machine code. Without `gradient`, it leaves that argument alone."""

    @abstractmethod
    def constrain(self, points: Floats, settings: Floats) -> Values:
        """The variables at each row of `points`, in their own space."""

    @abstractmethod
    def unconstrain(self, values: Mapping[str, Any], points: Floats, settings: Floats) -> Floats:
        """A copy of `points` moved so that the variables named take `values`, given with one row per point.

        A value outside its variable's support gives coordinates that are not finite.
        """

    @abstractmethod
    def log_jacobian(self, points: Floats, settings: Floats) -> Floats:
        """The part of the log prior at each point that is due to the change of variables."""

    @abstractmethod
    def support(self, name: str) -> tuple[Any, Any]:
        """Bounds that hold for a variable whatever the other variables are."""

    @abstractmethod
    def guess(self, count: int, rng: np.random.Generator) -> Floats:
        """Points under the starting settings that are worth trying as starts: prior draws, where possible."""

    @abstractmethod
    def explain(self, point: Floats, settings: Floats) -> str:
        """A phrase that says which term of the density, or of its gradient, is not finite at `point`."""

    def raise_failure(self) -> None:
        """Raise the exception behind a status other than 0."""
        raise RuntimeError("the log density failed without saying why")


# What a target may offer besides. Samplers ask for each by `isinstance`.


@runtime_checkable
class Recentring(Protocol):
    """A target that can move between centred and non-centred parameterisations."""

    def recentre(
        self, points: Floats, gradients: Floats, settings: Floats, always: bool = False
    ) -> tuple[Floats, Callable[[Floats], Floats]] | None:
        """Settings that suit these warm-up draws better and the map from old points to new, if any do.

        A slight change is not worth a restart of warm-up, and is offered only with `always`.
        """


@runtime_checkable
class Generative(Protocol):
    """A target whose prior can be sampled, as tempering needs."""

    def prior_draws(self, count: int, rng: np.random.Generator) -> Floats:
        """Points under the starting settings that follow the prior exactly."""


@runtime_checkable
class FixedSums(Protocol):
    """A target some of whose whole numbers must keep their sum."""

    def fixed_sums(self) -> Ints:
        """For each whole number, the start and length of a run of coordinates that keep their sum, or 0s."""


@runtime_checkable
class FlatPriors(Protocol):
    """A target that knows where its prior is improper."""

    def improper(self) -> Ints:
        """The continuous coordinates that no proper prior holds."""


@runtime_checkable
class Components(Protocol):
    """A target that can take apart the mixtures among the terms of its log density."""

    def components(self) -> tuple[Entry, list[int]] | None:
        """If it has any: the density with its gradient, and the number of components of each mixture.

        That density takes a further setting for each mixture, the index of the one component that it keeps.
        """


@runtime_checkable
class Rounding(Protocol):
    """A target that can tell the end of the floats from an edge of its density."""

    def runs_out_of_digits(self, point: Floats, settings: Floats) -> bool:
        """Whether the density meets numbers so large or small at `point` that rounding may cut it off."""


@runtime_checkable
class CallsPython(Protocol):
    """A target that stands for, or calls, a user's Python functions."""

    def use_workers(self, workers: int) -> bool:
        """Whether threads help although the entry calls Python, because processes now take those calls."""

    def forgive(self, on: bool) -> None:
        """While on, a point at which a function fails or returns NaN is rejected without a word."""

    def core_reports(self) -> list[str]:
        """A sentence for each slow function that processes could not take."""

    def nan_reports(self, suspects: Floats, settings: Floats) -> list[str]:
        """A sentence for each function that has returned NaN since the last report.

        The finite rows of `suspects` are points at which the entry gave NaN.
        """


@runtime_checkable
class Solves(Protocol):
    """A target whose density may solve equations numerically."""

    #: All that `failure_reports` can say.
    failures: Collection[str]

    def failure_reports(self, scratch: Floats) -> list[str]:
        """A sentence for each way in which solves have failed since the last report, from rows of scratch."""


class Remainder(NamedTuple):
    """What a quadratic expansion leaves out of a regression's log likelihood, row by row."""

    #: `steps(data, scratch, settings, point, out)` gives the coefficients less the centre of the expansion,
    #: and then that step in units of standard errors.
    steps: Entry
    design: Floats
    eta: Floats  # the linear predictor at the centre
    exposures: Floats  # trials or exposures, times weights; 0 for a row that the density holds exactly
    cumulative: Floats  # the running sum of each row's curvature times the cube of its reach
    reach: float  # the most that a step of one standard error moves any row's predictor
    logistic: bool  # or else Poisson


@runtime_checkable
class Expanded(Protocol):
    """A target whose density is an approximation, for which a sampler must correct by the remainder."""

    remainder: Remainder
    pilot: Mapping[str, Any]  # the saved state of a run of NUTS on the approximation
