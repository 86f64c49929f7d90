"""What `attrisk harden` hands back for default models of three real tables, and what that costs."""

import tempfile
import time
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import skops.io
import yaml
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier, XGBRegressor

import attrisk
from benchmarks.support import Figure, at_least, at_most, public_table
from tests.support import attrisk_command, fit_pipeline

POLICY = {"max_memorisation": 0.1, "max_membership": 0.05}
NHANES = ["Sex", "Age", "Race1", "BMI", "Pulse", "TotChol", "Poverty", "Diabetes", "BPSysAve"]
ACS = ["DPHY", "SEX", "AGEP", "MSP", "RAC1P", "EDU", "INDP_CAT", "DREM", "OWN_RENT", "DENSITY", "PINCP"]
BLANKS = {"keep_default_na": False, "na_values": [""]}  # "None" is an answer


def nhanes():
    people = public_table("people/nhanes_2009_2012.csv", usecols=[*NHANES, "Depressed"], **BLANKS).dropna()
    return people.assign(Diabetes=(people.Diabetes == "Yes").astype(int)), "Diabetes", "Depressed"


def acs():
    people = public_table("people/acs_national_2019.csv", usecols=ACS, na_values={"PINCP": "N"}).dropna()
    return people.assign(PINCP=(people.PINCP > 50_000).astype(int)), "PINCP", "DPHY"


def credit():
    return public_table("people/taiwan_credit.csv"), "default payment", "SEX"


def blood_pressure():
    return public_table("people/nhanes_2009_2012.csv", usecols=NHANES).dropna(), "BPSysAve", "Sex"


CASES = {
    "NHANES forest": (nhanes, RandomForestClassifier),
    "NHANES XGBoost": (nhanes, XGBClassifier),
    "ACS forest": (acs, RandomForestClassifier),
    "ACS XGBoost": (acs, XGBClassifier),
    "credit forest": (credit, RandomForestClassifier),
    "credit XGBoost": (credit, XGBClassifier),
    "NHANES forest regressor": (blood_pressure, RandomForestRegressor),
    "NHANES XGBoost regressor": (blood_pressure, XGBRegressor),
}


def cpu_of(call):
    started = time.process_time()
    return call(), time.process_time() - started


def hardened(name: str, scale: float, folder: Path, release: str, seed: int = 0) -> Iterable[Figure]:
    (table, estimator), name = CASES[name], f"{name}, as a {release}"
    people, label, secret = table()
    people = people.sample(frac=min(scale, 1), random_state=seed)
    train, holdout = train_test_split(people, test_size=1 / 3, random_state=seed)
    original = fit_pipeline(estimator(random_state=seed, n_jobs=1), train, label)
    train.to_csv(folder / "train.csv", index=False)
    holdout.to_csv(folder / "holdout.csv", index=False)
    skops.io.dump(original, folder / "model.skops")
    options = {"label": label, "sensitive": secret, "policy": POLICY, "release": release, "executor": "local"}
    given = {
        "model": folder / "model.skops",
        "train": folder / "train.csv",
        "holdout": folder / "holdout.csv",
    }
    _, one_audit = cpu_of(lambda: attrisk.audit(**given, **options, out=folder / "audit"))
    result, whole = cpu_of(lambda: attrisk.harden(**given, **options, out=folder / "hardened"))
    chosen = result.summary.last.candidate if result.summary.last else "unchanged"
    yield Figure(f"{name}: cost", whole / one_audit, at_most(15), f"audits; {chosen}")

    data = {"train": "train.csv", "holdout": "holdout.csv", "label": label}
    spec = {"data": data, "models": {"model": "hardened/model.skops"}, "sensitive": secret, "policy": POLICY}
    (folder / "again.yaml").write_text(yaml.safe_dump(spec | {"release": release}))
    again = attrisk_command("run", folder / "again.yaml", "--out", folder / "again", "--executor", "local")
    yield Figure(f"{name}: status of a separate run", again.returncode, at_most(0))
    if result.model is None:
        return
    inputs = holdout[list(result.model.feature_names_in_)]
    if "regressor" in name:
        before = root_mean_squared_error(holdout[label], original.predict(holdout))
        after = root_mean_squared_error(holdout[label], result.model.predict(inputs))
        yield Figure(f"{name}: error, after over before", after / before, at_most(1.02), f"from {before:.1f}")
    else:
        before = roc_auc_score(holdout[label], original.predict_proba(holdout)[:, 1])
        if hasattr(result.model, "predict_proba"):
            scores = result.model.predict_proba(inputs)[:, 1]
        else:  # the defence was to give labels only
            scores = result.model.predict(inputs) == original.classes_[1]
        after = roc_auc_score(holdout[label], scores)
        yield Figure(f"{name}: change in AUC", after - before, at_least(-0.01), f"from {before:.3f}")
    for was, now in zip(result.summary.before, result.audit.summary.policy.checks, strict=False):
        yield Figure(f"{name}: {now.limit} after", now.measured.value, None, f"from {was.measured.value:.3f}")


def measure(scale: float) -> Iterable[Figure]:
    for name, release in (*product(CASES, ["service"]), *product(list(CASES)[:3], ["file"])):
        with tempfile.TemporaryDirectory() as folder:
            yield from hardened(name, scale, Path(folder), release)
