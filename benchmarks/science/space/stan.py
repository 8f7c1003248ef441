"""The map and the process in Stan."""

areas = """
parameters { vector[size(y)] z; real<lower=0> sigma; real a; }
model {
  target += -0.5 * dot_self(z[edges[1]] - z[edges[2]]);
  sum(z) ~ normal(0, 0.001 * size(y));
  sigma ~ std_normal();
  a ~ std_normal();
  y ~ poisson_log(log(expected) + a + sigma / sqrt(scaling) * z);
}
"""

process = """
parameters { real<lower=0> amplitude, length, noise; vector[size(frequencies)] z; }
model {
  real rate = sqrt(3) / length;
  amplitude ~ normal(0, 2);
  length ~ lognormal(0, 0.5);
  noise ~ std_normal();
  z ~ std_normal();
  y ~ normal_id_glm(basis, 0, 2 * amplitude * rate ^ 1.5 * z ./ (square(rate) + square(frequencies)), noise);
}
"""
