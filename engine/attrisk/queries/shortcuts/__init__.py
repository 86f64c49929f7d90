"""Faster ways to get the same answers, from the structure of a pipeline or of its trees."""
