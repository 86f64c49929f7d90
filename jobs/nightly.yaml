# A nightly scan of a release candidate and of the model in production. Copy it and fill in your own names.
#
#   export MODEL_TOKEN=... ATTRISK_WEBHOOK=...
#   attrisk scan nightly.yaml --history s3://my-bucket/attrisk --cron '30 2 * * *' --timezone Europe/Paris
#
# Leave out --cron to scan once, from cron, a CronJob or CI.
name: income-nightly          # keep it: the history knows this audit by its name
data:
  train: s3://my-bucket/income/train.parquet
  holdout: s3://my-bucket/income/holdout.parquet
  label: income
models:
  candidate: s3://my-bucket/income/candidate.skops
  served:                     # a spec with an endpoint is audited every night; one of files only, when they change
    url: https://models.example.com/v2/models/income/infer
    token_env: MODEL_TOKEN
    requests_per_second: 5
    max_queries: 2000000
sensitive: [marital]
subgroups: [sex, race]
policy:                       # a breach gives status 3 at every scan; a rise, only at the scan that finds it
  max_exposure: 0.30
  max_memorisation: 0.10
