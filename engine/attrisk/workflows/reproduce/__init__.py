"""`attrisk reproduce`: both papers' experiments, beside the figures that they print."""
