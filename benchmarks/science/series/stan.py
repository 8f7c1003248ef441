"""The structural series in Stan, by its own Kalman filter."""

structural = """
parameters { vector<lower=0>[3] shocks; real<lower=0> noise; }
model {
  shocks ~ std_normal();
  noise ~ std_normal();
  to_matrix(y') ~ gaussian_dlm_obs(
    to_matrix(design), transition, rep_vector(square(noise), 1),
    diag_matrix(append_row(square(shocks), rep_vector(0, 10))),
    rep_vector(0, 13), diag_matrix(rep_vector(square(start), 13)));
}
"""
