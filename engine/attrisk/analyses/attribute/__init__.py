"""Attribute inference: what a model gives away about a sensitive column."""
