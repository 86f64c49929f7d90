"""The checks, before an audit, that a model is fed as it was trained."""
