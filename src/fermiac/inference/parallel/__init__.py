"""Data sets and chains on threads, processes and clusters."""
