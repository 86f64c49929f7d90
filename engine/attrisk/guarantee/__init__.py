"""Private boosting: a learner with differential privacy. docs/guarantee.md has the argument."""
