"""Each record's risk. This is about individuals, so it stays out of the summary and the report."""

import numpy as np
import pandas as pd

from attrisk.attacks.table import EXPOSURE
from attrisk.scoring.outcomes import Outcomes


def risk_table(outcomes: Outcomes) -> pd.DataFrame:
    """`attacks_right` counts the exposure attacks that guess a record rightly, and not by breaking a tie.

    `risk`, from 0 to 1, ranks records by that count first, and then by how sure those attacks are.
    """
    attacks = [outcomes.guesses[name] for name in EXPOSURE if name in outcomes.guesses]
    right, sureness = np.zeros(len(outcomes), np.int8), np.zeros(len(outcomes))
    for guesses in attacks:
        hit = (guesses.values == outcomes.truth) & ~guesses.tied
        right += hit
        sureness += hit * (1 - 1 / (1 + guesses.score))
    risk = (right + sureness / max(len(attacks), 1)) / (len(attacks) + 1)
    return pd.DataFrame({"row": outcomes.rows, "risk": risk, "attacks_right": right}, copy=False)
