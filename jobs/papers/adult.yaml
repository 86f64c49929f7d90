# Mehnaz et al.: marital status in Adult, overall, on the holdout, by subgroup and by label.
# `attrisk reproduce` copies this spec beside the tables and the targets that it trains.
data:
  train: Adult_35222.csv
  holdout: Adult_10000.csv
  label: income
models:
  tree: adult-tree.skops
  mlp: adult-mlp.skops
sensitive:
  - {column: marital, positive: Married}
attacks: [naive, random, fjrmia, csmia, lomia, posterior, imputation]  # the last two also pick whom to attack
subgroups: [sex, race, occupation]
