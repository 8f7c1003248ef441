"""The sampler that runs when none is named."""

from fermiac.samplers.hamiltonian.nuts import NUTS
from fermiac.samplers.metropolis_hastings.metropolis import Metropolis
from fermiac.samplers.population.tailored import TailoredMetropolis
from fermiac.samplers.run import Sampler
from fermiac.target import Target

_LARGEST_TAILORED = 200  # beyond which a full covariance costs more calls than it saves


def default_for(target: Target) -> Sampler:
    """NUTS where there is a gradient. Without one, whatever needs the fewest calls of the density."""
    if target.has_gradient and target.size:
        return NUTS()
    return TailoredMetropolis() if 0 < target.size <= _LARGEST_TAILORED else Metropolis()
