"""Yes-or-no outcomes: how three predictors move the log odds."""

import numpy as np
from scipy.special import expit

import fermiac as fm

rng = np.random.default_rng(2)
X = rng.normal(size=(1000, 3))
true_beta = np.array([1.0, -0.5, 0.0])
y = rng.random(1000) < expit(-0.4 + X @ true_beta)


@fm.model
def logistic(X, y):
    alpha = fm.latent("alpha", fm.Normal(0, 2.5))
    beta = fm.latent("beta", fm.Normal(0, 2.5), shape=X.shape[1])
    fm.track("odds_ratio", np.exp(beta))
    fm.observe("y", fm.Bernoulli(logit=alpha + X @ beta), y)  # logit= stays exact where p would round to 1


fit = fm.sample(logistic(X, y), rng=1)
print(fit)

# Draws are NumPy arrays of shape (chain, draw, ...), so a question about the posterior is a line of NumPy.
beta = fit["beta"].reshape(-1, 3)
print("\nThe chance that each predictor raises the odds:", (beta > 0).mean(0).round(3))

assert fit.ok
assert (abs(beta.mean(0) - true_beta) < 3 * beta.std(0)).all()
