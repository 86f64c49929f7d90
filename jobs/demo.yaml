# The demo's spec. `attrisk demo` copies it beside the tables and models that it generates.
name: demo
data:
  train: train.csv        # the records that the models were trained on
  holdout: holdout.csv    # the same population, never trained on
  label: decision
models:
  forest: forest.skops        # grown to full depth, so it overfits
  logistic: logistic.skops    # it does not
sensitive:
  - {column: diabetes, positive: "yes"}
private: [diabetes]       # look for columns that stand in for it
subgroups: [sex, region, smoker]
unknown:                  # an attacker who lacks these columns
  - [job, region]
sweep: true               # and one who lacks more and more
queries: {budget: 500000} # keeps the demo short: larger grids are sampled
