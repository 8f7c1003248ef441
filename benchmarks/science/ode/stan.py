"""The cases in Stan, as its user's guide writes them: `ode_rk45`, and `ode_bdf` where it is stiff."""

lynx = """
functions {
  vector change(real t, vector z, vector theta) {
    return [(theta[1] - theta[2] * z[2]) * z[1], (theta[4] * z[1] - theta[3]) * z[2]]';
  }
}
// data
transformed data { int N = size(ts); array[N] real times = to_array_1d(ts); }
parameters { vector<lower=0>[4] theta; vector<lower=0>[2] z_init; vector<lower=0>[2] sigma; }
model {
  array[N] vector[2] z = ode_rk45(change, z_init, 0, times, theta);
  theta ~ normal([1, 0.05, 1, 0.05]', [0.5, 0.05, 0.5, 0.05]');
  z_init ~ lognormal(log(10), 1);
  sigma ~ lognormal(-1, 1);
  y_init ~ lognormal(log(z_init), sigma);
  for (k in 1:2) y[:, k] ~ lognormal(log(z[:, k]), sigma[k]);
}
"""

# Without the offset, Stan would start near k = 1, which is 16 prior sds away.
robertson = """
functions {
  vector change(real t, vector z, vector k) {
    real slow = k[1] * z[1];
    real fast = k[2] * square(z[2]);
    real back = k[3] * z[2] * z[3];
    return [back - slow, slow - back - fast, fast]';
  }
}
// data
transformed data { int N = size(ts); array[N] real times = to_array_1d(ts); }
parameters { vector<offset=centre>[3] log_k; real<lower=0> sigma; }
model {
  array[N] vector[3] z = ode_bdf_tol(change, [1, 0, 0]', 0, times, 1e-6, 1e-9, 50000, exp(log_k));
  log_k ~ normal(centre, 1);
  sigma ~ lognormal(-2, 1);
  for (k in 1:3) y[:, k] ~ lognormal(log(z[:, k]), sigma);
}
"""

patients = """
functions {
  vector change(real t, vector x, real absorption, real capacity, real half) {
    return [-absorption * x[1], absorption * x[1] - capacity * x[2] / (half + x[2])]';
  }
}
// data
transformed data { int N = size(dose); array[3] real times = to_array_1d(offsets); }
parameters {
  vector<offset=centre>[3] mu; vector<lower=0>[3] omega; matrix[3, N] z;
  real<lower=0> km; real<lower=0> sigma;
}
model {
  matrix[N, 12] level;
  for (n in 1:N) {
    vector[3] p = exp(mu + omega .* z[:, n]);
    vector[2] x = [0, 0]';
    for (d in 1:4) {
      array[3] vector[2] states = ode_rk45(change, x + [dose[n], 0]', 0, times, p[1], p[2], km * p[3]);
      for (j in 1:3) level[n, 3 * (d - 1) + j] = states[j, 2] / p[3];
      x = states[3];
    }
  }
  mu ~ normal(centre, 0.5);
  omega ~ normal(0, 0.5);
  to_vector(z) ~ std_normal();
  km ~ lognormal(1, 0.5);
  sigma ~ lognormal(-2, 0.5);
  to_vector(y) ~ lognormal(log(to_vector(level)), sigma);
}
"""
