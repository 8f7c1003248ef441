"""What a run leaves behind: its draws, what they were sampled from, and their diagnosis."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict, cast

from fermiac import results
from fermiac.errors import ModelError
from fermiac.inference.runs.options import Options
from fermiac.mcmc.run import SavedRun
from fermiac.models import Model, resolved
from fermiac.models.tracing import diagram
from fermiac.results import Diagnosis, Draws
from fermiac.results.report import Outline
from fermiac.target import Floats


class Ending(TypedDict):
    """Where a run stopped, as plain data from which it can go on."""

    state: SavedRun | None  # None if the sampler cannot go on
    layout: list[Any]  # under which `state` has its meaning
    sampler: Any  # as `settings.described` gives it
    thin: int
    seed: int  # of what is drawn given each point
    last_block: Floats  # the points for which that is drawn again
    alarms: tuple[str, ...]
    wanted: int  # draws per chain
    missing: int  # of those, after Ctrl-C
    bounds: NotRequired[dict[str, tuple[int, int]]]  # of the sums over counts that have no upper bound
    reaches: NotRequired[dict[str, tuple[float, float]]]  # of their draws
    approximation: NotRequired[dict[str, Any]]  # which has no sampler, and so no `state`


@dataclass(frozen=True)
class Origin:
    """The model of a fit, if it is at hand, and the options of `sample` that `update` repeats."""

    model: Model | None = None
    options: Options = field(default_factory=lambda: cast(Options, {}))
    #: Whether the target was a log-density function.
    plain: bool = False
    #: The diagram that a file kept, for when the model is not at hand.
    saved_outline: Outline = ()
    #: The fingerprint that a file kept, likewise.
    saved_model: Mapping[str, Any] | None = None
    #: The model that stands for a log-density function.
    density: Model | None = None
    seed: Any = None
    ending: Ending = field(default_factory=lambda: cast(Ending, {}))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "density": None}  # a lambda must not keep its fit from being pickled

    @property
    def complete(self) -> bool:
        """False if Ctrl-C left the run with fewer draws than were asked for."""
        return not self.ending.get("missing")

    @property
    def outline(self) -> Outline:
        return self.saved_outline if self.model is None else diagram.outline(self.model.trace)

    def model_for(self, purpose: str) -> Model:
        if self.plain:
            raise ModelError(
                f"{purpose} needs priors and data, but this fit is of a plain function: "
                "write it with @fm.model, fm.latent and fm.observe"
            )
        if self.model is None:
            raise ModelError(f"{purpose} needs the fit's model: pass it to fm.load(path, model=...)")
        return resolved(self.model)


@dataclass
class Outcome:
    """The contents of a `Fit`: the draws, their origin and their diagnosis."""

    draws: Draws
    origin: Origin = field(default_factory=Origin)
    #: None for a run that was loaded or interrupted, until its diagnosis is first needed.
    checked: Diagnosis | None = None

    @property
    def diagnosis(self) -> Diagnosis:
        self.checked = self.checked or results.diagnose(self.draws, None)
        return self.checked

    @property
    def ok(self) -> bool:
        return not (self.draws.alarms or self.diagnosis.problems)
