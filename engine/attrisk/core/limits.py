"""The stated limits. Each lies well above real use, and passing one gives a quick refusal."""

COLUMNS = 5_000
CATEGORIES = 1_000_000  # distinct texts in one column that the audit uses
CELL_BYTES = 1 << 20
CANDIDATES = 1_000  # values queried for one sensitive column
SECRET_VALUES = 250  # values told apart after `bins` or `merge`
CLASSES = 1_000
GROUPS = 1_000  # in one subgroup breakdown
SPEC_BYTES = 1 << 20
SPEC_DEPTH = 20
SPEC_NODES = 100_000  # with every alias expanded
FITTED_CELLS = 1 << 28  # training records times columns in one fit, unless its model has `resources.memory`
PRIVATE_CLASSES = 50  # under a guarantee
RESPONSE_BYTES = 64 << 20

FALSE_POSITIVES = 0.01  # at which members are counted as found
SMALLEST_GROUP = 20  # reports show nothing about fewer records than this
