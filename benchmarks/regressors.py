"""What the attacks find in regressors of a symmetric label and of a skewed one."""

from collections.abc import Iterable

from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split

import attrisk
from benchmarks.support import Figure, public_table
from tests.support import fit_pipeline

TABLES = {
    "NHANES": ("nhanes_2009_2012.csv", "BPSysAve Sex Age Race1 BMI Pulse TotChol Poverty Diabetes"),
    "ACS": ("acs_national_2019.csv", "PINCP SEX AGEP MSP RAC1P EDU INDP_CAT DPHY DREM OWN_RENT DENSITY"),
}
"""Each file, with its label, its secret and the other inputs."""
MODELS = {
    "ridge": Ridge,
    "boosting": lambda: HistGradientBoostingRegressor(random_state=0),
    "forest": lambda: RandomForestRegressor(50, random_state=0),
}


def measure(scale: float) -> Iterable[Figure]:
    for table, (file, columns) in TABLES.items():
        label, secret, *_ = names = columns.split()
        people = public_table(
            f"people/{file}", usecols=names, na_values={label: "N"}, low_memory=False
        ).dropna()
        train, holdout = train_test_split(
            people[: round(scale * len(people))], test_size=1 / 3, random_state=0
        )
        for name, estimator in MODELS.items():
            model, options = (
                fit_pipeline(estimator(), train, label),
                {"membership": {"references": 8}, "executor": "local"},
            )
            result = attrisk.audit(model, train, holdout=holdout, label=label, sensitive=secret, **options)
            (finding,), (membership,) = result.findings, result.membership
            csmia = next(one for one in finding.scenarios[0].attacks if one.attack == "csmia")
            rmia = next(one for one in membership.attacks if one.attack == "rmia")
            yield Figure(
                f"{table} {name}: csmia",
                csmia.train.mcc.value,
                None,
                f"{csmia.holdout.mcc.value:.2f} on the holdout; {finding.verdict}",
            )
            yield Figure(
                f"{table} {name}: members found",
                membership.tpr.value,
                None,
                f"rmia {rmia.tpr.value:.3f}, AUC {rmia.auc.value:.2f}; {membership.verdict}",
            )
