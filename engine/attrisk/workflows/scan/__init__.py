"""`attrisk scan`: the same audits again and again, each compared with the one before."""
