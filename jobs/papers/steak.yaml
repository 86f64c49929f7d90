# Mehnaz et al.: alcohol and the four age groups in FiveThirtyEight's steak survey.
# With two sensitive columns, each is attacked with the other known and with it unknown.
# `attrisk reproduce` copies this spec beside the table and the target that it trains.
data:
  train: fte_full.csv
  label: steak_type
models:
  tree: steak-tree.skops
sensitive:
  - {column: alcohol, positive: "Yes"}
  - age
attacks: [naive, random, fjrmia, csmia, lomia]
