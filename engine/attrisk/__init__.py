"""Audit what a tabular classifier gives away about the people in its training data."""
