"""The cases in Stan, vectorised and with its GLM densities where they apply.

`program` adds the data block, so the models take their sizes from the data.
"""

import numpy as np

#: Data that count from 0 here and from 1 in Stan.
INDICES = {"county", "codes", "group", "category", "seen", "unseen", "edges"}


def declaration(name, value):
    sizes = ", ".join(map(str, np.shape(value)))
    if np.asarray(value).dtype.kind == "i":
        return f"array[{sizes}] int {name};" if sizes else f"int {name};"
    return ("real", f"vector[{sizes}]", f"matrix[{sizes}]")[np.ndim(value)] + f" {name};"


def program(model, data):
    """A model's whole source, and its data as Stan counts them."""
    block = " ".join(declaration(name, value) for name, value in data.items())
    shifted = {name: value + 1 if name in INDICES else value for name, value in data.items()}
    functions, _, rest = model.rpartition("// data")  # which marks the end of a functions block
    return f"{functions}data {{ {block} }}\n{rest}", shifted


coin = """
parameters { real<lower=0, upper=1> p; }
model { y ~ binomial(flips, p); }
"""

normal = """
parameters { real mu; real<lower=0> sigma; }
model {
  mu ~ normal(0, 10);
  sigma ~ exponential(1);
  y ~ normal(mu, sigma);
}
"""

schools = """
parameters { real mu; real<lower=0> tau; vector[size(y)] z; }
transformed parameters { vector[size(y)] theta = mu + tau * z; }
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  z ~ std_normal();
  y ~ normal(theta, sigma);
}
"""

schools_centred = """
parameters { real mu; real<lower=0> tau; vector[size(y)] theta; }
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  theta ~ normal(mu, tau);
  y ~ normal(theta, sigma);
}
"""

wells = """
parameters { real alpha; vector[cols(x)] beta; }
model { y ~ bernoulli_logit_glm(x, alpha, beta); }
"""

mixture = """
parameters { ordered[2] mu; vector<lower=0>[2] sigma; real<lower=0, upper=1> theta; }
model {
  mu ~ normal(0, 2);
  sigma ~ normal(0, 2);
  theta ~ beta(5, 5);
  for (n in 1:size(y))
    target += log_mix(theta, normal_lpdf(y[n] | mu[1], sigma[1]), normal_lpdf(y[n] | mu[2], sigma[2]));
}
"""

garch = """
parameters {
  real mu;
  real<lower=0> alpha0;
  real<lower=0, upper=1> alpha1;
  real<lower=0, upper=1 - alpha1> beta1;
}
model {
  vector[size(y)] s2;
  s2[1] = square(sigma1);
  for (t in 2:size(y))
    s2[t] = alpha0 + alpha1 * square(y[t - 1] - mu) + beta1 * s2[t - 1];
  y ~ normal(mu, sqrt(s2));
}
"""

diamonds = """
parameters { vector[cols(x)] b; real Intercept; real<lower=0> sigma; }
model {
  b ~ std_normal();
  Intercept ~ student_t(3, 8, 10);
  sigma ~ student_t(3, 0, 10);
  y ~ normal_id_glm(x, Intercept, b, sigma);
}
"""

irt = """
transformed data { int I = size(y); int J = size(y[1]); }
parameters {
  real<lower=0> sigma_theta, sigma_a, sigma_b;
  real mu_b;
  vector[J] theta;
  vector<lower=0>[I] a;
  vector[I] b;
}
model {
  sigma_theta ~ cauchy(0, 2);
  sigma_a ~ cauchy(0, 2);
  sigma_b ~ cauchy(0, 2);
  mu_b ~ normal(0, 5);
  theta ~ normal(0, sigma_theta);
  a ~ lognormal(0, sigma_a);
  b ~ normal(mu_b, sigma_b);
  for (i in 1:I)
    y[i] ~ bernoulli_logit(a[i] * (theta - b[i]));
}
"""

radon = """
parameters { real mu_alpha; vector[2] beta; real<lower=0> sigma_alpha, sigma_y; vector[counties] z; }
model {
  vector[counties] alpha = mu_alpha + sigma_alpha * z;
  mu_alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma_alpha ~ std_normal();
  sigma_y ~ std_normal();
  z ~ std_normal();
  y ~ normal(alpha[county] + beta[1] * log_uppm + beta[2] * floor_measure, sigma_y);
}
"""

election = """
parameters {
  vector[cols(x)] beta;
  real<lower=0, upper=100> s_age, s_edu, s_age_edu, s_state, s_region_full;
  vector[sizes[1]] u_age;
  vector[sizes[2]] u_edu;
  vector[sizes[3]] u_age_edu;
  vector[sizes[4]] u_state;
  vector[sizes[5]] u_region_full;
}
model {
  beta ~ normal(0, 100);
  u_age ~ normal(0, s_age);
  u_edu ~ normal(0, s_edu);
  u_age_edu ~ normal(0, s_age_edu);
  u_state ~ normal(0, s_state);
  u_region_full ~ normal(0, s_region_full);
  y ~ bernoulli_logit_glm(x, u_age[codes[1]] + u_edu[codes[2]] + u_age_edu[codes[3]]
                             + u_state[codes[4]] + u_region_full[codes[5]], beta);
}
"""

ar = """
parameters { real alpha; vector[cols(lags)] beta; real<lower=0> sigma; }
model {
  alpha ~ normal(0, 10);
  beta ~ normal(0, 10);
  sigma ~ cauchy(0, 2.5);
  y ~ normal_id_glm(lags, alpha, beta, sigma);
}
"""

gp = """
transformed data { int N = size(x); array[N] real inputs = to_array_1d(x); }
parameters { real<lower=0> rho, alpha, sigma; }
model {
  matrix[N, N] C = gp_exp_quad_cov(inputs, alpha, rho) + diag_matrix(rep_vector(sigma, N));
  rho ~ gamma(25, 4);
  alpha ~ normal(0, 2);
  sigma ~ std_normal();
  y ~ multi_normal_cholesky(rep_vector(0, N), cholesky_decompose(C));
}
"""

gp_pois = """
transformed data { int N = size(x); array[N] real inputs = to_array_1d(x); }
parameters { real<lower=0> rho, alpha; vector[N] z; }
transformed parameters {
  vector[N] f
    = cholesky_decompose(gp_exp_quad_cov(inputs, alpha, rho) + diag_matrix(rep_vector(1e-10, N))) * z;
}
model {
  rho ~ gamma(25, 4);
  alpha ~ normal(0, 2);
  z ~ std_normal();
  y ~ poisson_log(f);
}
"""

# stanli has no hmm_marginal, so this is the forward algorithm, rescaled at each step.
hmm = """
parameters { simplex[2] theta1, theta2; positive_ordered[2] mu; }
model {
  matrix[2, 2] moves = append_col(theta1, theta2);
  vector[2] chances = [0.5, 0.5]';
  for (t in 1:size(y)) {
    vector[2] joint = chances .* exp(-0.5 * square(y[t] - mu));
    real total = sum(joint);
    target += log(total);
    chances = moves * joint / total;
  }
  mu ~ normal([3, 10]', 1);
}
"""

kidiq = """
parameters { vector[cols(x)] beta; real<lower=0> sigma; }
model {
  sigma ~ cauchy(0, 2.5);
  y ~ normal_id_glm(x, 0, beta, sigma);
}
"""

collinear = """
parameters { vector[cols(x)] beta; real<lower=0> sigma; }
model {
  beta ~ normal(0, 10);
  sigma ~ normal(0, 10);
  y ~ normal_id_glm(x, 0, beta, sigma);
}
"""

earnings = """
parameters { vector[2] beta; real<lower=0> sigma; }
model { y ~ normal(beta[1] + beta[2] * height, sigma); }
"""

logistic = """
parameters { vector[cols(x)] beta; }
model {
  beta ~ std_normal();
  y ~ bernoulli_logit_glm(x, 0, beta);
}
"""

hierarchy = """
parameters { real mu; real<lower=0> tau; vector[groups] alpha; real beta; real<lower=0> sigma; }
model {
  mu ~ normal(0, 10);
  tau ~ std_normal();
  alpha ~ normal(mu, tau);
  beta ~ normal(0, 10);
  sigma ~ std_normal();
  y ~ normal(alpha[group] + beta * x, sigma);
}
"""

dosing = """
parameters { vector[3] mu; vector<lower=0>[3] omega; real<lower=0> sigma; matrix[rows(y), 3] logs; }
model {
  mu ~ normal(typical, 1);
  omega ~ normal(0, 0.5);
  sigma ~ normal(0, 0.5);
  for (k in 1:3) logs[:, k] ~ normal(mu[k], omega[k]);
  for (i in 1:rows(y)) {
    real ka = exp(logs[i, 1]);
    real ke = exp(logs[i, 2] - logs[i, 3]);
    vector[size(hours)] decay = exp(-ke * hours) - exp(-ka * hours);
    y[i] ~ lognormal(log(320 * ka / (exp(logs[i, 3]) * (ka - ke)) * decay), sigma);
  }
}
"""

volatility = """
parameters { real mu; real<lower=-1, upper=1> phi; real<lower=0> sigma; vector[size(y)] z; }
model {
  vector[size(y)] h = sigma * z;
  h[1] /= sqrt(1 - square(phi));
  for (t in 2:size(y)) h[t] += phi * h[t - 1];
  mu ~ cauchy(0, 10);
  sigma ~ cauchy(0, 5);
  z ~ std_normal();
  y ~ normal(0, exp((mu + h) / 2));
}
"""

occupancy = """
parameters { vector[2] a; vector[2] b; }
model {
  vector[size(forest)] odds = a[1] + a[2] * forest;
  a ~ normal(0, 2.5);
  b ~ normal(0, 2.5);
  for (i in 1:size(forest)) {
    real lives = log_inv_logit(odds[i]) + bernoulli_logit_lpmf(y[i] | b[1] + b[2] * effort[i]);
    target += sum(y[i]) > 0 ? lives : log_sum_exp(lives, log1m_inv_logit(odds[i]));
  }
}
"""

disease_map = """
parameters {
  vector[2] beta; real<lower=0> sigma; real<lower=0, upper=1> rho; vector[size(y)] theta; vector[size(y)] phi;
}
model {
  beta ~ std_normal();
  sigma ~ std_normal();
  rho ~ beta(0.5, 0.5);
  theta ~ std_normal();
  target += -0.5 * dot_self(phi[edges[1]] - phi[edges[2]]) + normal_lpdf(sum(phi) | 0, 0.001 * size(y));
  y ~ poisson_log(
    log_expected + beta[1] + beta[2] * x + sigma * (sqrt(1 - rho) * theta + sqrt(rho / scaling) * phi)
  );
}
"""

trend = """
transformed data {
  matrix[size(y), 1 + cols(ramps) + cols(seasons)] x = append_col(t, append_col(ramps, seasons));
}
parameters { vector[2] line; vector[cols(ramps)] delta; vector[cols(seasons)] beta; real<lower=0> sigma; }
model {
  line ~ normal(0, 5);
  delta ~ double_exponential(0, 0.05);
  beta ~ normal(0, 10);
  sigma ~ normal(0, 0.5);
  y ~ normal_id_glm(x, line[1], append_row(line[2], append_row(delta, beta)), sigma);
}
"""
