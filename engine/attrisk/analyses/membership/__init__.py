"""Membership inference: whether a model shows who was in its training data."""
