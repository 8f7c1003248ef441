"""The sampler that runs when none is named."""

from fermiac.mcmc.hmc.nuts import NUTS
from fermiac.mcmc.hmc.subsampling import SubsampledNUTS
from fermiac.mcmc.metropolis.metropolis import Metropolis
from fermiac.mcmc.population.tailored import TailoredMetropolis
from fermiac.mcmc.warmup import Sampler
from fermiac.target import Expanded, Target

_LARGEST_TAILORED = 200  # beyond which a full covariance costs more calls than it saves


def standardises(sampler: Sampler | None) -> bool:
    """Whether this choice of sampler gets the coordinates of a model's Gaussian structure."""
    return sampler is None or (isinstance(sampler, NUTS) and not sampler.textbook)


def default_for(target: Target) -> Sampler:
    """NUTS where there is a gradient. Without one, whatever needs the fewest calls of the density."""
    if isinstance(target, Expanded):
        return SubsampledNUTS()
    if target.has_gradient and target.size:
        return NUTS()
    return TailoredMetropolis() if 0 < target.size <= _LARGEST_TAILORED else Metropolis()
