"""The joint density of a story as a graph, with missing and censored data resolved."""
