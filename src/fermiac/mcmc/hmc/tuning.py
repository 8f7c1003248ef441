"""Which trajectories to take, and how long, from how far the posterior is from Gaussian."""

import math

from fermiac.mcmc.adaptation.mass_matrix import REGULAR
from fermiac.mcmc.hmc.transition import HmcTuning

_HALVINGS = 9  # of a step with a large energy error. A long run goes that deep into the neck of a mild funnel
_LONGEST_IN_TREE = 1.1  # three such steps pass a half turn
_STABLE = 2.0  # the longest plain leapfrog step that is stable on a standard normal
_FAR = 32.0  # a mean angle that only trees reach: twice the longest static trajectory
_TREE_SHARE = 0.3  # of the transitions on a posterior with several time scales
_STATIC_REJECTIONS = 0.35  # beside a tree's, since a rejected static trajectory is lost whole


def tuning_for(trees: HmcTuning, non_gaussianity: float, tree_angle: float) -> HmcTuning:
    """Complete a tuning for plain trees. `tree_angle` is how far those have gone, or infinite if unknown."""
    if trees.textbook:
        return trees._replace(longest_step=_STABLE)
    # A quarter turn of the slowest coordinate makes Gaussian draws independent. That coordinate's squared
    # frequency is about `1 - non_gaussianity / 2`, and tails that are not Gaussian take longer to cross.
    angle = math.pi / 2 / math.sqrt(1 - min(non_gaussianity, 1.9) / 2) * (1.08 + 0.6 * non_gaussianity)
    trees = trees._replace(longest_step=_LONGEST_IN_TREE, halvings=_HALVINGS)
    if trees.max_depth <= 2 or (non_gaussianity >= REGULAR and tree_angle > _FAR):
        return trees
    mixed = trees._replace(
        target_accept=1 - (1 - trees.target_accept) * _STATIC_REJECTIONS,
        tree_share=_TREE_SHARE,
        angle=angle,
        angle_jitter=min(non_gaussianity, 0.2),
    )
    if non_gaussianity >= REGULAR:
        return mixed
    # A single step can stick in a tail, so the less Gaussian the posterior, the more trajectories take two.
    return mixed._replace(tree_share=0.0, longest_step=angle / min(1.05 + 8 * non_gaussianity, 2.0))
