"""Executors and job submission: the only package that imports Ray."""
