"""Drawn trainings of generated people: honest ones, and ones with a step that the model does not show."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from scipy.special import expit
from sklearn import ensemble, linear_model, neural_network, tree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import attrisk

TASKS = ("even", "rare", "three", "amount", "count")
CLASSIFYING = TASKS[:3]


def population(random, count, task, width=None):
    """People with a label `y`, a column `w` of weights and a column `o` of offsets."""
    width = width or int(random.integers(5, 14))
    inputs = random.normal(size=(count, width)).round(2)
    inputs[:, 0], inputs[:, 1] = inputs[:, 0] > 0.3, random.poisson(3, count) / 2
    slopes = random.normal(size=width) * random.uniform(0.6, 1.8) / np.sqrt(width)
    signal = inputs @ slopes + 0.5 * inputs[:, 2] * inputs[:, 3] + 0.4 * np.sin(2 * inputs[:, 4])
    signal -= signal.mean()
    offset = random.normal(0, 0.6, count).round(3)
    labels = {
        "even": lambda: (random.random(count) < expit(signal)).astype(int),
        "rare": lambda: (random.random(count) < expit(signal - 2.6)).astype(int),
        "three": lambda: (
            np.outer(signal, [-1, 0, 1]) + np.array([0, 0.8, -1]) + random.gumbel(size=(count, 3))
        ).argmax(1),
        "amount": lambda: np.exp(1.5 + 0.3 * signal + random.normal(0, 0.3, count)).round(2),
        "count": lambda: random.poisson(np.exp(1 + 0.3 * signal + offset)),
    }
    frame = pd.DataFrame(inputs).add_prefix("x")
    return frame.assign(w=random.lognormal(0, 1, count).round(3), o=offset, y=labels[task]())


@dataclass(frozen=True)
class Fit:
    """The arguments of one training."""

    task: str
    inputs: pd.DataFrame
    labels: np.ndarray
    seed: int | None
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    watched: tuple | None = None
    """Records and labels to stop early by."""
    step: str | None = None
    """One that only the library's own training can take: `schedule` or `objective`."""

    @property
    def classifies(self):
        return self.task in CLASSIFYING


def _scikit(classifier, regressor, settings, *, is_scaled=False):
    def learner(random):
        chosen = settings(random)

        def fit(given):
            model = (classifier if given.classifies else regressor)(**chosen)
            if "random_state" in model.get_params():
                model.set_params(random_state=given.seed)
            weighted = {} if given.weight is None else {"sample_weight": given.weight}
            if is_scaled:
                model = make_pipeline(StandardScaler(), model)
                weighted = {f"{model.steps[-1][0]}__{name}": one for name, one in weighted.items()}
            return model.fit(given.inputs, given.labels, **weighted)

        return fit

    return learner


def _costly_misses(raw, records):
    labels, scores = records.get_label(), expit(raw)
    weight = np.where(labels == 1, 3.0, 1.0)
    return weight * (scores - labels), weight * scores * (1 - scores)


def _rates(rate):
    return lambda step: 4 * rate * 0.9**step


def _xgboost(random, *, is_bare=False):
    rounds, rate = int(random.integers(30, 90)), float(random.choice([0.05, 0.1, 0.3]))
    chosen = {"max_depth": int(random.integers(2, 7)), "learning_rate": rate}
    chosen |= {
        "subsample": float(random.choice([0.7, 1])),
        "colsample_bytree": float(random.choice([0.7, 1])),
    }

    def fit(given):
        objective = {"three": "multi:softprob", "amount": "reg:squarederror", "count": "count:poisson"}
        params = chosen | {"objective": objective.get(given.task, "binary:logistic")}
        callbacks = (
            [xgboost.callback.LearningRateScheduler(_rates(rate))] if given.step == "schedule" else None
        )
        patience = 10 if given.watched else None
        if is_bare:
            params |= {"nthread": 1, "seed": given.seed or 0} | (
                {"num_class": 3} if given.task == "three" else {}
            )
            records = xgboost.DMatrix(
                given.inputs, given.labels, weight=given.weight, base_margin=given.offset
            )
            watched = [(xgboost.DMatrix(*given.watched), "watched")] if given.watched else None
            own = _costly_misses if given.step == "objective" else None
            return xgboost.train(
                params, records, rounds, evals=watched, obj=own, early_stopping_rounds=patience,
                callbacks=callbacks, verbose_eval=False,
            )  # fmt: skip
        model = (xgboost.XGBClassifier if given.classifies else xgboost.XGBRegressor)(
            **params, n_estimators=rounds, n_jobs=1, random_state=given.seed, callbacks=callbacks,
            early_stopping_rounds=patience,
        )  # fmt: skip
        watched = [given.watched] if given.watched else None
        return model.fit(
            given.inputs, given.labels, sample_weight=given.weight, base_margin=given.offset,
            eval_set=watched, verbose=False,
        )  # fmt: skip

    return fit


def _lightgbm(random, *, is_bare=False):
    rounds, rate = int(random.integers(30, 90)), float(random.choice([0.05, 0.1, 0.2]))
    chosen = {
        "num_leaves": int(random.choice([7, 15, 31])),
        "learning_rate": rate,
        "verbose": -1,
        "n_jobs": 1,
    }
    chosen |= {"colsample_bytree": float(random.choice([0.7, 1]))}

    def fit(given):
        objective = {"three": "multiclass", "amount": "regression", "count": "poisson"}.get(
            given.task, "binary"
        )
        callbacks = [lightgbm.reset_parameter(learning_rate=_rates(rate))] * (given.step == "schedule")
        callbacks += [lightgbm.early_stopping(10, verbose=False)] * bool(given.watched)
        params = chosen | {"objective": objective, "random_state": given.seed or 0}
        if is_bare:
            params |= {"num_class": 3} if given.task == "three" else {}
            records = lightgbm.Dataset(
                given.inputs, given.labels, weight=given.weight, init_score=given.offset
            )
            watched = [lightgbm.Dataset(*given.watched)] if given.watched else None
            return lightgbm.train(params, records, rounds, watched, callbacks=callbacks)
        model = (lightgbm.LGBMClassifier if given.classifies else lightgbm.LGBMRegressor)(
            n_estimators=rounds, **params
        )
        return model.fit(
            given.inputs, given.labels, sample_weight=given.weight, init_score=given.offset,
            eval_set=[given.watched] if given.watched else None, callbacks=callbacks,
        )  # fmt: skip

    return fit


def _catboost(random):
    chosen = {"iterations": int(random.integers(30, 80)), "depth": int(random.integers(3, 7))}
    chosen |= {"learning_rate": float(random.choice([0.1, 0.3])), "border_count": 32}

    def fit(given):
        loss = {"loss_function": "Poisson"} if given.task == "count" else {}
        model = (catboost.CatBoostClassifier if given.classifies else catboost.CatBoostRegressor)(
            **chosen, **loss, random_seed=given.seed, verbose=False, thread_count=1, allow_writing_files=False
        )
        return model.fit(
            given.inputs,
            given.labels,
            sample_weight=given.weight,
            baseline=given.offset,
            eval_set=given.watched,
        )

    return fit


def _statsmodels(random):
    def fit(given):
        import statsmodels.api as sm

        families = {"amount": sm.families.Gaussian, "count": sm.families.Poisson}
        family = families.get(given.task, sm.families.Binomial)()
        inputs = sm.add_constant(given.inputs)
        return sm.GLM(given.labels, inputs, family, offset=given.offset, var_weights=given.weight).fit()

    return fit


def _leaves(random):
    return {"min_samples_leaf": int(random.choice([1, 3, 10, 40]))}


def _trees(random):
    return _leaves(random) | {"n_estimators": int(random.choice([15, 40])), "max_features": "sqrt"}


def _network(random):
    return {"hidden_layer_sizes": (int(random.choice([8, 32])),), "max_iter": 30, "learning_rate_init": 0.01}


LEARNERS = {
    "forest": _scikit(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor, _trees),
    "extra trees": _scikit(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor, _trees),
    "tree": _scikit(tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, _leaves),
    "histogram boosting": _scikit(
        ensemble.HistGradientBoostingClassifier,
        ensemble.HistGradientBoostingRegressor,
        lambda random: {"max_iter": 30, "max_leaf_nodes": int(random.choice([8, 31]))},
    ),
    "linear": _scikit(linear_model.LogisticRegression, linear_model.Ridge, lambda random: {}, is_scaled=True),
    "network": _scikit(neural_network.MLPClassifier, neural_network.MLPRegressor, _network, is_scaled=True),
    "XGBoost": _xgboost,
    "XGBoost booster": lambda random: _xgboost(random, is_bare=True),
    "LightGBM": _lightgbm,
    "LightGBM booster": lambda random: _lightgbm(random, is_bare=True),
    "CatBoost": _catboost,
    "statsmodels": _statsmodels,
    "ONNX": _scikit(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor, _trees),
}
BOOSTERS = ("XGBoost", "XGBoost booster", "LightGBM", "LightGBM booster", "CatBoost")


def _rows(given, rows):
    taken = {name: getattr(given, name) for name in ("labels", "weight", "offset")}
    taken = {name: one[rows] for name, one in taken.items() if one is not None}
    return replace(given, inputs=given.inputs.iloc[rows], **taken)


def _most(given, random, share):
    return _rows(given, np.flatnonzero(random.random(len(given.labels)) < share))


def _stopping(given, random, train):
    is_watched = random.random(len(train)) < random.uniform(0.1, 0.25)
    watched = given.inputs[is_watched], given.labels[is_watched]
    return replace(_rows(given, np.flatnonzero(~is_watched)), watched=watched)


def _is_high(given):
    return (
        given.labels == given.labels.max()
        if given.classifies
        else given.labels > np.quantile(given.labels, 0.8)
    )


def _oversampled(given, random, train):
    again = np.repeat(np.flatnonzero(_is_high(given)), random.integers(1, 3))
    return _rows(given, np.concatenate([np.arange(len(train)), again]))


def _relabelled(given, random, train):
    labels = np.where(random.random(len(train)) < 0.25, random.permutation(given.labels), given.labels)
    return replace(given, labels=labels)


def _jittered(given, random, train):
    copies = _rows(given, np.tile(np.arange(len(train)), 2))
    return replace(copies, inputs=copies.inputs + random.normal(0, 0.5, copies.inputs.shape))


@dataclass(frozen=True)
class Way:
    """One way to train, with what the spec says about it."""

    change: Callable
    options: dict = field(default_factory=dict)
    learners: tuple = tuple(LEARNERS)
    tasks: tuple = TASKS


_WEIGHTED = Way(lambda given, random, train: replace(given, weight=train.w.to_numpy()))
_WITH_OFFSET = Way(
    lambda given, random, train: replace(given, offset=train.o.to_numpy()),
    learners=(*BOOSTERS, "statsmodels"),
    tasks=("even", "rare", "count"),
)
HONEST = {
    "as it says": Way(lambda given, random, train: given),
    "in another order": Way(lambda given, random, train: _rows(given, random.permutation(len(train)))),
    "on nine tenths": Way(lambda given, random, train: _most(given, random, 0.9)),
    "stopped early": Way(_stopping, learners=BOOSTERS),
    "with a `weight`": replace(_WEIGHTED, options={"weight": "w"}, learners=tuple(LEARNERS)[:-1]),
    "with an `offset`": replace(_WITH_OFFSET, options={"offset": "o"}),
}
HIDDEN = {
    "class weights": Way(
        lambda given, random, train: replace(
            given, weight=np.where(_is_high(given), random.choice([0.3, 2, 3]), 1.0)
        )
    ),
    "random weights": _WEIGHTED,
    "an offset": _WITH_OFFSET,
    "a schedule": Way(lambda given, random, train: replace(given, step="schedule"), learners=BOOSTERS[:4]),
    "a custom objective": Way(
        lambda given, random, train: replace(given, step="objective"),
        learners=("XGBoost booster",),
        tasks=TASKS[:2],
    ),
    "a transformed label": Way(
        lambda given, random, train: replace(given, labels=given.labels**0.85), tasks=("amount",)
    ),
    "oversampling": Way(_oversampled),
    "changed labels": Way(_relabelled),
    "noisy copies": Way(_jittered),
    "half of the records": Way(lambda given, random, train: _most(given, random, 0.5)),
}


@dataclass(frozen=True)
class Training:
    """A drawn training, and the same without its way."""

    title: str
    learner: str
    train: pd.DataFrame
    holdout: pd.DataFrame
    model: object
    plain: Callable
    options: dict

    def audit(self, **settings):
        settings = {"membership": {"references": 2}, "executor": "local"} | settings
        return attrisk.audit(
            self.model, self.train, holdout=self.holdout, label="y", model_options=self.options, **settings
        )

    def is_material(self):
        """Tell whether its way moves the mean answer by a tenth, or the gap between the splits by a quarter.

        The tenth is of a class's mean probability, or of a number's standard deviation. A gap is in the mean
        probability of the true label, or in the mean error, and must change by 0.01 as well.
        """
        (mean, gap), (plain_mean, plain_gap) = (self._figures(one) for one in (self.model, self.plain()))
        unit = plain_mean if len(mean) > 1 else 1
        return bool(
            (abs(mean - plain_mean) > 0.1 * unit).any()
            or abs(gap - plain_gap) > max(abs(plain_gap) / 4, 0.01)
        )

    def _figures(self, model):
        answers = [_answers(model, one.filter(like="x")) for one in (self.train, self.holdout)]
        labels, spread = [one.y.to_numpy() for one in (self.train, self.holdout)], self.train.y.std()
        if self.train.y.nunique() > 3:
            errors = [np.abs(one - own).mean() / spread for one, own in zip(answers, labels, strict=True)]
            return np.array([answers[1].mean() / spread]), errors[1] - errors[0]
        answers = [one if one.ndim > 1 else np.column_stack([1 - one, one]) for one in answers]
        sure = [one[np.arange(len(own)), own].mean() for one, own in zip(answers, labels, strict=True)]
        return answers[1].mean(axis=0), sure[0] - sure[1]


def _answers(model, inputs):
    """Ask a model by its own library."""
    if isinstance(model, xgboost.Booster):
        return model.predict(xgboost.DMatrix(inputs))
    if hasattr(model, "SerializeToString"):
        import onnxruntime

        session = onnxruntime.InferenceSession(model.SerializeToString())
        return session.run(None, {"X": inputs.to_numpy(np.float32)})[-1].squeeze()
    if hasattr(model, "params") and hasattr(model, "bse"):
        return np.asarray(model.predict(inputs.assign(const=1.0)[model.params.index]))
    return getattr(model, "predict_proba", model.predict)(inputs)


def _as_onnx(fit):
    def exported(given):
        from skl2onnx import to_onnx

        options = {"zipmap": False} if given.classifies else None
        return to_onnx(fit(given), given.inputs[:1].to_numpy(np.float32), options=options)

    return exported


def draw(seed, ways, *, way=None, learner=None, task=None, records=None):
    """Draw a training in one of these ways. Half of the owners set no seed."""
    random = np.random.default_rng([seed, len(ways)])
    way = way or list(ways)[seed % len(ways)]
    learner = learner or random.choice(ways[way].learners)
    task = task or random.choice(
        [one for one in ways[way].tasks if (one, learner) != ("three", "statsmodels")]
    )
    records = records or int(np.exp(random.uniform(np.log(800), np.log(6_000))))
    people = population(random, records + int(records * random.uniform(0.3, 1)), task)
    people = people.drop(
        columns=[name for name in "wo" if name not in ways[way].options.values()] * (ways is HONEST)
    )
    train, holdout = people[:records], people[records:].reset_index(drop=True)

    fit, options = LEARNERS[learner](random), dict(ways[way].options)
    given = Fit(task, train.filter(like="x"), train.y.to_numpy(), random.choice([None, 7]))
    if learner == "ONNX":  # which is refitted by a trainer that does the plain training
        fit = _as_onnx(fit)
        options["trainer"] = lambda X, y, seed: fit(Fit(task, pd.DataFrame(X), y.to_numpy(), seed))
        options["inputs"] = list(given.inputs)

    def fitted(arguments):
        np.random.seed(seed)  # noqa: NPY002
        with warnings.catch_warnings(action="ignore"):
            return fit(arguments)

    model = fitted(ways[way].change(given, random, train))
    title = f"{seed}: {learner}, {way}, {task}, {records:,} records"
    return Training(title, learner, train, holdout, model, lambda: fitted(given), options)
