"""The features in Stan. Discrete unknowns are summed out by hand, in linear time."""

from benchmarks.features import CLASSES
from benchmarks.models.stan import gp as gp


def regression(positives, likelihood):
    """A model with coefficients `b` and some positive parameters."""
    priors = " ".join(f"{name} ~ exponential(1);" for name in positives)
    return f"""
parameters {{ vector[cols(x)] b; real<lower=0> {", ".join(positives)}; }}
model {{ b ~ std_normal(); {priors} {likelihood} }}
"""


student_t = regression(["nu", "sigma"], "y ~ student_t(nu, x * b, sigma);")
gamma = regression(["alpha"], "y ~ gamma(alpha, alpha * exp(-(x * b)));")
negative_binomial = regression(["phi"], "y ~ neg_binomial_2_log_glm(x, 0, b, phi);")
beta = regression(["phi"], "y ~ beta_proportion(inv_logit(x * b), phi);")
truncated = regression(["sigma"], "vector[rows(x)] mu = x * b; y ~ normal(mu, sigma) T[0, ];")
censored = regression(
    ["alpha"],
    """vector[rows(x)] scale = exp(x * b);
    y[seen] ~ weibull(alpha, scale[seen]);
    target += weibull_lccdf(y[unseen] | alpha, scale[unseen]);""",
)

ordered_logistic = f"""
parameters {{ vector[cols(x)] b; ordered[{CLASSES - 1}] cuts; }}
model {{ b ~ std_normal(); cuts ~ std_normal(); category ~ ordered_logistic_glm(x, b, cuts); }}
"""

softmax = f"""
parameters {{ matrix[cols(x), {CLASSES}] b; }}
model {{ to_vector(b) ~ std_normal(); category ~ categorical_logit_glm(x, rep_vector(0, {CLASSES}), b); }}
"""

zero_inflated = """
parameters { vector[cols(x)] b; real<lower=0, upper=1> p; }
model {
  vector[rows(x)] eta = x * b;
  b ~ std_normal();
  for (n in 1:rows(x))
    if (y[n] == 0) target += log_sum_exp(log(p), log1m(p) - exp(eta[n]));
    else target += log1m(p) + poisson_log_lpmf(y[n] | eta[n]);
}
"""

mixture = labels = f"""
parameters {{ simplex[{CLASSES}] p; vector[{CLASSES}] mu; vector<lower=0>[{CLASSES}] sigma; }}
model {{
  vector[{CLASSES}] log_p = log(p);
  mu ~ std_normal();
  sigma ~ exponential(1);
  for (n in 1:size(y)) {{
    vector[{CLASSES}] terms = log_p;
    for (k in 1:{CLASSES}) terms[k] += normal_lpdf(y[n] | mu[k], sigma[k]);
    target += log_sum_exp(terms);
  }}
}}
"""

groups = """
parameters { real<lower=0> tau; vector[groups] a; real b; }
model { tau ~ exponential(1); a ~ normal(0, tau); b ~ std_normal(); y ~ poisson_log(a[group] + b * w); }
"""

correlated = """
parameters {
  vector<lower=0>[2] tau;
  cholesky_factor_corr[2] L;
  array[groups] vector[2] u;
  real<lower=0> sigma;
}
model {
  tau ~ exponential(1);
  sigma ~ exponential(1);
  L ~ lkj_corr_cholesky(2);
  u ~ multi_normal_cholesky(rep_vector(0, 2), diag_pre_multiply(tau, L));
  y ~ normal(to_vector(u[:, 1])[group] + to_vector(u[:, 2])[group] .* w, sigma);
}
"""

simplex = """
parameters { real<lower=0> alpha; simplex[size(y)] p; }
model { alpha ~ exponential(1); p ~ dirichlet(rep_vector(alpha, size(y))); y ~ multinomial(p); }
"""

cumsum = """
parameters { vector[size(y)] z; real<lower=0> tau, sigma; }
model {
  z ~ std_normal();
  tau ~ exponential(1);
  sigma ~ exponential(1);
  y ~ normal(tau * cumulative_sum(z), sigma);
}
"""

scan = """
parameters { real<lower=0, upper=1> p; real<lower=0> sigma; }
model {
  vector[size(y)] level;
  level[1] = 0;
  for (t in 2:size(y)) level[t] = level[t - 1] + p * (y[t - 1] - level[t - 1]);
  sigma ~ exponential(1);
  y ~ normal(level, sigma);
}
"""

markov = """
parameters { real<lower=0, upper=1> p; real<lower=0> tau; vector[size(y)] h; }
model {
  tau ~ exponential(1);
  h[1] ~ std_normal();
  h[2:size(y)] ~ normal(p * h[1:size(y) - 1], tau);
  y ~ normal(0, exp(h / 2));
}
"""

hidden_markov = f"""
transformed data {{ int K = {CLASSES}; }}
parameters {{ array[K] simplex[K] transition; simplex[K] p; vector[K] mu; }}
model {{
  matrix[K, K] moves;
  vector[K] chances = p;
  for (k in 1:K) moves[:, k] = transition[k];
  for (t in 1:size(y)) {{
    vector[K] joint = chances .* exp(-0.5 * square(y[t] - mu));
    real total = sum(joint);
    target += log(total);
    chances = moves * joint / total;
  }}
  mu ~ std_normal();
}}
"""

missing = """
parameters { vector[size(unseen)] w_unseen; real mu, b; real<lower=0> sigma; }
model {
  vector[size(w)] filled = w;
  filled[unseen] = w_unseen;
  mu ~ std_normal();
  b ~ std_normal();
  sigma ~ exponential(1);
  filled ~ normal(mu, 1);
  y ~ normal(b * filled, sigma);
}
"""

change_point = """
transformed data { vector[size(y)] counts = to_vector(y); }
parameters { real<lower=0> early, late; }
model {
  vector[size(y)] before = counts * log(early) - early;
  vector[size(y)] after = counts * log(late) - late;
  early ~ exponential(1);
  late ~ exponential(1);
  target += sum(after) + log_sum_exp(cumulative_sum(before - after));
}
"""
