"""CSMIA by brute force on the frame that a model was trained on, and people to try it on."""

import functools

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import attrisk


def patients(count=600, seed=0):
    """What `ill` does to the label depends on every other column, so a misfed one changes the guesses."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(20, 80, count),
            "ward": random.choice(["north", "south", "annex"], count),
            "tier": random.integers(1, 4, count),
            "ill": random.choice(["no", "yes"], count),
        }
    )
    sign = np.where((frame["ward"] == "annex") ^ (frame["tier"] == 2), -1, 1)
    odds = 4 * sign * ((frame["ill"] == "yes") - 0.5) + (frame["age"] - 50) / 15 + frame["tier"] - 2
    return frame.assign(
        y=(odds + 2 * (frame["ward"] == "annex") - 0.7 > random.logistic(size=count)).astype(int)
    )


def small_forest():
    return RandomForestClassifier(8, min_samples_leaf=3, max_features=None, random_state=0)


def one_hot_forest(frame, texts=("ward", "tier", "ill"), first=()):
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), list(texts)), remainder="passthrough"
    )
    return make_pipeline(*first, encode, small_forest()).fit(frame.drop(columns="y"), frame["y"])


def hidden(model):
    """The model as a function, which lists no categories."""
    return functools.partial(model.predict_proba)


def audit(model, table, secret="ill", **settings):
    return attrisk.audit(
        model, table, label="y", sensitive=secret, executor="local", **{"attacks": ["csmia"], **settings}
    )


def assert_equals_brute_force(result, predict, frame, secret="ill"):
    """Every logged answer about a real record is the model's own, and so is every guess that is not tied."""
    frame = frame.reset_index(drop=True).dropna(subset=[secret, "y"])
    inputs, classes = frame.drop(columns="y"), np.unique(frame["y"])
    main = f"split == 'train' and sensitive == {secret!r} and unknown == ''"
    logged = pd.read_parquet(f"{result.folder}/queries").query(main).groupby("row").first()
    assert list(logged.index) == list(frame.index)
    np.testing.assert_allclose(logged["record_probability_1"], predict(inputs)[:, 1], atol=1e-5)

    values, merits = frame[secret].drop_duplicates(), []
    for place in range(len(values)):
        scores = predict(inputs.assign(**{secret: values.iloc[[place] * len(frame)].set_axis(frame.index)}))
        merits.append(np.where(classes[scores.argmax(axis=1)] == frame["y"], 1, -1) * scores.max(axis=1))
    second, best = np.sort(merits, axis=0)[-2:]
    is_untied = best - second > 1e-5
    guesses = result.guesses.query(main).sort_values("row")["guess"].to_numpy()
    pairs = set(zip(np.argmax(merits, axis=0)[is_untied].tolist(), guesses[is_untied], strict=True))
    assert pairs
    assert all(_spelling(values.iloc[place]) == _spelling(guess) for place, guess in pairs), pairs


def _spelling(value):
    return str(value).strip().lower().removesuffix(".0").removesuffix(" 00:00:00").lstrip("0")
