"""Both papers' experiments, beside the figures that they print."""
