"""The joint density of a trace as a graph, with missing and censored data resolved."""
