"""A posterior in Fermiac, with its switch as a latent."""

import numpy as np

import fermiac as fm


def model(posterior):
    @fm.model
    def modes():
        x, k = fm.latent("x", fm.Normal(0, posterior.prior_sd), shape=posterior.size), None
        if posterior.weights is not None:
            k = fm.latent(
                "k", fm.Poisson(posterior.rate) if posterior.rate else fm.Categorical(posterior.weights)
            )
        fm.factor("likelihood", posterior.log_likelihood(np, x, k))

    return modes()
