"""Reference models: who trains which, their fitting, and how like the audited model they are."""
