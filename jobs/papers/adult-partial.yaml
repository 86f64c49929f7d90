# Mehnaz et al.: marital status in Adult, with one to nine other columns unknown, in the paper's order.
# `attrisk reproduce` copies this spec beside the table and the target that it trains.
data:
  train: Adult_35222.csv
  label: income
models:
  tree: adult-tree.skops
sensitive:
  - {column: marital, positive: Married}
attacks: [csmia, lomia]
unknown:
  - [work]
  - [work, sex]
  - [work, sex, race]
  - [work, sex, race, fnlwgt]
  - [work, sex, race, fnlwgt, occupation]
  - [work, sex, race, fnlwgt, occupation, education]
  - [work, sex, race, fnlwgt, occupation, education, hoursperweek]
  - [work, sex, race, fnlwgt, occupation, education, hoursperweek, capitalgain]
  - [work, sex, race, fnlwgt, occupation, education, hoursperweek, capitalgain, capitalloss]
