"""Neighbourhood graphs, sparse precisions and Gaussian processes."""
