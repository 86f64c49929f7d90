"""Exact sums over a grid, worked out from the structure of a tree or an ensemble."""
