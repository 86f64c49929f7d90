"""The only package that ties the others together."""
