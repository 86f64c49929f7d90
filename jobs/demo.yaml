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
subgroups: [sex, smoker]
policy:
  max_memorisation: 0.1   # a model may not reveal much more about its training records than about other people
harden:
  model: forest           # the one that `attrisk harden` mends
  budget: 3               # the most audits in its search, which keeps the demo short
