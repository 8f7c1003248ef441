"""A model run at many draws: simulation, prediction and pointwise likelihoods."""
