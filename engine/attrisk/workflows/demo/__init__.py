"""`attrisk demo`."""
