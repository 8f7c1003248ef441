"""The large set in Stan, with non-centred effects, its GLM densities, and the topics summed out."""

from benchmarks.large import by_description

LIKELIHOODS = {
    "normal": "sigma ~ normal(0, scale); y ~ normal_id_glm(x, {}, b, sigma);",
    "poisson": "y ~ poisson_log_glm(x, {}, b);",
    "bernoulli": "y ~ bernoulli_logit_glm(x, {}, b);",
}
#: The parameters, priors and term of grouping k. Beta(2, 2) on r is LKJ(2) on the correlation 2 r - 1.
INTERCEPT = (
    "real<lower=0> sd{k}; vector[sizes[{k}]] z{k};",
    "sd{k} ~ normal(0, scale); z{k} ~ std_normal();",
    " + (sd{k} * z{k})[codes[{k}]]",
)
SLOPE = (
    "real<lower=0> tau{k}; real<lower=0, upper=1> r{k}; vector[sizes[{k}]] v{k};",
    "tau{k} ~ normal(0, scale); r{k} ~ beta(2, 2); v{k} ~ std_normal();",
    " + (tau{k} * ((2 * r{k} - 1) * z{k} + 2 * sqrt(r{k} * (1 - r{k})) * v{k}))[codes[{k}]] .* slopes[{k}]'",
)


@by_description
def __getattr__(mixed):
    pieces = [
        (k, x) for k, slope in enumerate(mixed.slopes, 1) for x in (INTERCEPT, SLOPE)[: 1 + bool(slope)]
    ]
    parameters, priors, terms = (" ".join(x[part].format(k=k) for k, x in pieces) for part in range(3))
    noise = "real<lower=0> sigma;" if mixed.family == "normal" else ""
    return f"""
parameters {{ real a; vector[cols(x)] b; {noise} {parameters} }}
model {{
  a ~ normal(centre, 2.5 * scale);
  b ~ normal(0, widths);
  {priors}
  {LIKELIHOODS[mixed.family].format("a" + terms)}
}}
"""


bym2 = """
parameters {
  real a; real<lower=0> sigma; real<lower=0, upper=1> rho;
  vector[size(y)] theta; vector[size(y)] phi;
}
model {
  a ~ std_normal();
  sigma ~ std_normal();
  rho ~ beta(0.5, 0.5);
  theta ~ std_normal();
  target += -0.5 * dot_self(phi[edges[1]] - phi[edges[2]]);
  sum(phi) ~ normal(0, 0.001 * size(y));
  y ~ poisson_log(log_expected + a + sigma * (sqrt(1 - rho) * theta + sqrt(rho / scaling) * phi));
}
"""

seasonal = """
transformed data { int n = size(y); }
parameters {
  positive_ordered[3] sigma; vector[2] b;
  vector<lower=low, upper=high>[n] level; vector[n] season;
}
model {
  vector[n + 1] totals = append_row(0, cumulative_sum(season));
  sigma ~ student_t(4, 0, 1);
  totals[13:] ~ normal(totals[:n - 11], sigma[1]);
  level[2:] ~ normal(level[:n - 1], sigma[2]);
  y ~ normal(level + season + b[1] * x + b[2] * w, sigma[3]);
}
"""

splines = """
parameters {
  real a0; vector[cols(x)] b0; real<lower=0> sd0; vector[cols(basis)] z0;
  real a1; vector[cols(x_noise)] b1; real<lower=0> sd1; vector[cols(basis_noise)] z1;
}
model {
  a0 ~ student_t(3, -13, 36);
  a1 ~ student_t(3, 0, 10);
  sd0 ~ student_t(3, 0, 36);
  sd1 ~ student_t(3, 0, 36);
  z0 ~ std_normal();
  z1 ~ std_normal();
  y ~ normal(a0 + x * b0 + basis * (sd0 * z0), exp(a1 + x_noise * b1 + basis_noise * (sd1 * z1)));
}
"""

topics = """
parameters { array[documents] simplex[2] theta; array[2] simplex[vocabulary] phi; }
model {
  vector[documents] first = to_vector(theta[:, 1]);
  target += sum(log(first[group] .* phi[1][category] + (1 - first[group]) .* phi[2][category]));
}
"""
