# Mehnaz et al.: who watched an X-rated film, in the General Social Survey.
# `attrisk reproduce` copies this spec beside the tables and the targets that it trains.
data:
  train: GSS_15235.csv
  holdout: GSS_5079.csv
  label: hapmar
models:
  tree: gss-tree.skops
  mlp: gss-mlp.skops
sensitive:
  - {column: xmovie, positive: x_yes}
attacks: [naive, random, fjrmia, csmia, lomia]
subgroups: [relig]
