"""What the commands other than `run` and `plan` do. Each builds on the pipeline."""
