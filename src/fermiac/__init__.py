"""Bayesian inference by Markov chain Monte Carlo."""
