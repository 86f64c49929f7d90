"""statsmodels results, set against their own `predict`."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import attrisk
from attrisk.core.errors import InputError
from attrisk.models.kinds import adapt
from attrisk.models.loading import model_file
from attrisk.models.recipe import NoRecipe, TrainingData
from attrisk.models.saving import save_like
from attrisk.references.refitting import Refitter
from tests.contents.support import records_in
from tests.models.brute_force import assert_equals_brute_force, audit
from tests.models.conformance import LABEL, check_conformance, check_regressor_conformance, earners, people
from tests.models.helpers import Checked, dumped, load, save_with_mlflow, wrap

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels", "ignore:::mlflow", "ignore:(?s).*type hints")

N = 601
RANDOM = np.random.default_rng(0)
TEXT = people(N)
BINARY = TEXT.assign(income=(TEXT[LABEL] == "low") * 1)
AMOUNTS = earners(N)
COUNTS = AMOUNTS.assign(income=RANDOM.poisson(AMOUNTS[LABEL] * RANDOM.gamma(8, 1 / 80, N)))
RATES = AMOUNTS.assign(income=AMOUNTS[LABEL] / (AMOUNTS[LABEL] + 50))
GRADES = AMOUNTS.assign(income=pd.qcut(AMOUNTS[LABEL], 3, labels=False) * 3 + 2)
WEIGHT, OFFSET = RANDOM.integers(1, 9, N).astype(float), RANDOM.normal(0, 0.3, N)
TERMS = "age + np.log(hours) + marital * C(job)"
COLUMNS = ["age", "hours", "marital", "job"]
BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()


def coded(frame):
    return frame.assign(marital=(frame.marital == "Married") * 1, job=(frame.job == "pilot") * 1)


def matrix(frame):
    return sm.add_constant(coded(frame)[COLUMNS])


def by_name(kind, frame, **arguments):
    return kind(frame[LABEL], matrix(frame), **arguments)


def by_formula(kind, frame, terms=TERMS, **arguments):
    return kind.from_formula(f"income ~ {terms}", frame, **arguments)


def with_complement(second):
    return np.column_stack([1 - second, second])


def check(loaded, frame, expected):
    """Run the conformance checks with what statsmodels itself predicts."""
    expected, values = np.asarray(expected), np.unique(frame[LABEL])
    if len(values) > 3:
        return check_regressor_conformance(loaded, frame, expected)
    table = expected if expected.ndim == 2 else with_complement(expected)
    return check_conformance(loaded, frame, values[table.argmax(axis=1)], table)


def refitter_of(result, frame, **options):
    checked = Checked(result, frame, **options)
    recipe = checked.target.model.adapter.recipe().with_settings(options.get("settings", {}))
    return Refitter.of(pickle.loads(pickle.dumps(recipe)), checked.target, checked.table), checked


def numbers_in(content):
    """Count the training records whose hours, weight or offset can be read in some bytes."""
    return sum(np.float64(one).tobytes() in content for one in (*TEXT.hours, *np.log(TEXT.hours), *OFFSET))


FITS = {
    "Logit": (sm.Logit, BINARY, {}, {"disp": 0}),
    "Probit": (sm.Probit, BINARY, {}, {"disp": 0, "method": "bfgs", "maxiter": 500}),
    "Binomial": (sm.GLM, BINARY, {"family": sm.families.Binomial(sm.families.links.CLogLog())}, {}),
    "rate": (sm.GLM, RATES, {"family": BINOMIAL}, {}),
    "Gamma": (sm.GLM, AMOUNTS, {"family": sm.families.Gamma(sm.families.links.Log())}, {}),
    "MNLogit": (sm.MNLogit, GRADES, {}, {"disp": 0}),
    "OLS": (sm.OLS, AMOUNTS, {}, {}),
    "Poisson": (sm.Poisson, COUNTS, {}, {"disp": 0}),
    "NegativeBinomial": (sm.NegativeBinomial, COUNTS, {"loglike_method": "nb1"}, {"disp": 0, "maxiter": 200}),
    "QuantReg": (sm.QuantReg, AMOUNTS, {}, {"q": 0.7}),
    "RLM": (sm.RLM, AMOUNTS, {"M": sm.robust.norms.TukeyBiweight()}, {"conv": "sresid"}),
}


@pytest.mark.parametrize("has_formula", [False, True])
@pytest.mark.parametrize("name", FITS)
def test_each_model_answers_as_statsmodels_does_and_is_refitted_without_its_records(name, has_formula, capfd):
    kind, frame, arguments, options = FITS[name]
    result = (by_formula if has_formula else by_name)(kind, frame, **arguments).fit(**options)
    table, given = (frame, frame) if has_formula else (coded(frame), matrix(frame))
    check(wrap(result), table, result.predict(given))

    refitter, checked = refitter_of(result, table)
    content = pickle.dumps(refitter.for_release().train(checked.records, 0))
    new = pickle.loads(content)
    np.testing.assert_allclose(new.predict(given), result.predict(given), rtol=1e-6, atol=1e-9)
    assert adapt(new).features == adapt(result).features
    assert (type(new), type(new.model)) == (type(result), kind)
    assert not records_in(new, checked.target.frame(checked.records))
    assert not numbers_in(
        content + pickle.dumps(refitter.recipe) + pickle.dumps(checked.target.model.adapter)
    )
    twice = refitter.for_release().train(checked.records.take(np.tile(np.arange(N), 2)), 0)
    assert len(pickle.dumps(twice)) < len(content) + N * 4
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "terms",
    [
        "center(age) + standardize(hours, ddof=1) + C(marital, Sum) + C(job, Treatment('nurse'))",
        "bs(age, 5, degree=2) + cr(np.log(hours), df=4, constraints='center') + marital:job",
        "0 + te(cr(age, df=3), cc(hours, df=3), constraints='center') + marital + I(job == 'pilot')",
        "C(age // 20) + I(hours ** 2):Q('marital') + C(job, levels=['pilot', 'nurse', 'farmer', 'clerk'])",
    ],
)
def test_a_formula_takes_raw_columns_and_a_new_fit_loads_without_its_frame(terms):
    result = by_formula(sm.OLS, AMOUNTS, terms).fit()
    check(wrap(result), AMOUNTS, result.predict(AMOUNTS))
    refitter, checked = refitter_of(result, AMOUNTS)
    new = refitter.for_release().train(checked.records, 0)
    for _ in range(2):
        new = pickle.loads(pickle.dumps(new))
        np.testing.assert_allclose(new.predict(AMOUNTS[::7]), result.predict(AMOUNTS[::7]), rtol=1e-8)
    assert len(new.model.data.frame) == 0
    assert new.params.index.equals(result.params.index)
    check(wrap(new), AMOUNTS, result.predict(AMOUNTS))


def test_a_formula_finds_its_columns_under_any_name_and_the_tables_spelling_of_its_categories():
    frame = BINARY.rename(columns={"hours": "hours a week", "age": "id"}).assign(job=" " + BINARY.job)
    result = smf.logit("income ~ id + Q('hours a week') + marital + job", frame).fit(disp=0)
    checked = Checked(result, frame.assign(job=BINARY.job.str.upper(), other=1))
    assert set(checked.target.inputs) == {"id", "hours a week", "marital", "job"}
    np.testing.assert_allclose(checked.probabilities[:, 1], result.predict(frame))


def test_workers_get_the_design_as_it_was_fitted_whatever_became_of_its_frame():
    frame = AMOUNTS.copy()
    result = by_formula(sm.OLS, frame, "center(age) + hours + marital + job").fit()
    frame["age"] += 30
    check(wrap(result), AMOUNTS, result.predict(AMOUNTS))


def test_a_formula_with_the_owners_function_is_audited_and_has_no_recipe():
    def decades(age):
        return age // 10

    result = smf.ols("income ~ decades(age) + hours + marital + job", AMOUNTS).fit()
    loaded = wrap(result)
    check(loaded, AMOUNTS, result.fittedvalues)
    assert loaded.runs_other_code
    assert not wrap(by_formula(sm.OLS, AMOUNTS).fit()).runs_other_code
    with pytest.raises(NoRecipe, match="'decades' from your own code"):
        loaded.adapter.recipe()


@pytest.mark.parametrize("column", ["hours", "job"])
def test_blanks_that_a_formula_dropped_are_refused(column):
    frame = BINARY.assign(**{column: BINARY[column].mask(BINARY.index % 50 == 3)})
    with pytest.raises(InputError, match=f"missing value in '{column}'|values of '{column}'"):
        Checked(by_formula(sm.Logit, frame).fit(disp=0), frame)


def test_a_b_spline_answers_beyond_its_knots_as_it_does_at_them():
    result = by_formula(sm.OLS, AMOUNTS, "bs(age, df=4)").fit()
    answers = adapt(result).predict(pd.DataFrame({"age": [5.0, 40, 120]})).labels
    np.testing.assert_allclose(answers, result.predict({"age": [18, 40, 79]}))


@pytest.mark.parametrize("dtype", [object, pd.CategoricalDtype(["low", "high"])])
def test_text_on_the_left_gives_the_probability_of_its_first_class(dtype):
    frame = TEXT.astype({LABEL: dtype})
    result = by_formula(sm.GLM, frame, family=sm.families.Binomial()).fit()
    first = result.predict(frame)
    check(wrap(result), TEXT, 1 - first if dtype is object else first)
    refitter, checked = refitter_of(result, TEXT)
    np.testing.assert_allclose(refitter.for_release().train(checked.records, 0).predict(frame), first)


def test_a_multinomial_fit_keeps_the_order_of_its_classes():
    words = pd.qcut(AMOUNTS[LABEL], 3, ["poor", "middling", "rich"])
    result, frame = (
        sm.MNLogit(words, matrix(AMOUNTS)).fit(disp=0),
        coded(AMOUNTS).assign(income=words.astype(str)),
    )
    check(wrap(result), frame, result.predict()[:, [1, 0, 2]])
    refitter, checked = refitter_of(result, frame)
    np.testing.assert_allclose(refitter.train(checked.records, 0).predict(matrix(AMOUNTS)), result.predict())


def test_a_fit_on_arrays_takes_the_columns_in_order_and_its_constant_where_it_was():
    given = sm.add_constant(coded(BINARY)[COLUMNS].to_numpy(), prepend=False)
    for labels in (BINARY[LABEL], BINARY[LABEL].to_numpy()):
        result = sm.Logit(labels, given).fit(disp=0)
        check(wrap(result), coded(BINARY), result.predict(given))
        refitter, checked = refitter_of(result, coded(BINARY))
        new = refitter.train(checked.records, 0)
        np.testing.assert_allclose(new.params, result.params)
        assert adapt(new).features == adapt(result).features


def test_a_constant_column_that_is_not_of_ones_is_an_input():
    frame = coded(AMOUNTS).assign(year=2020)
    result = sm.OLS(frame[LABEL], frame[["year", *COLUMNS]]).fit()
    check(wrap(result), frame, result.fittedvalues)


def test_the_guesses_are_those_of_brute_force_with_the_constant_in_the_table(tmp_path):
    frame = matrix(BINARY).assign(y=BINARY[LABEL])[["job", "marital", "const", "y", "hours", "age"]]
    result = by_name(sm.Logit, BINARY).fit(disp=0)
    found = audit(result, frame, "marital", out=tmp_path)
    assert_equals_brute_force(
        found, lambda inputs: with_complement(result.predict(inputs[["const", *COLUMNS]])), frame, "marital"
    )
    assert [(one.part, one.kind, one.count) for one in found.summary.stored_in_models] == [
        (part, "records", N) for part in ("Logit", "LogitResults")
    ]


@pytest.mark.parametrize("remove_data", [False, True])
@pytest.mark.parametrize("has_formula", [False, True])
def test_a_saved_result_is_read_and_the_records_in_it_are_reported(tmp_path, has_formula, remove_data):
    result = (by_formula if has_formula else by_name)(sm.Logit, BINARY).fit(disp=0)
    frame = BINARY if has_formula else coded(BINARY)
    expected = result.predict(BINARY if has_formula else matrix(BINARY))
    result.save(tmp_path / "model.pickle", remove_data=remove_data)
    holds_records = numbers_in((tmp_path / "model.pickle").read_bytes()) > 0
    assert holds_records == (has_formula or not remove_data)
    for path in (tmp_path / "model.pickle", dumped(result, tmp_path)):
        loaded = load(path)
        check(loaded, frame, expected)
        assert set(records_in(loaded.released.model, frame).values()) == ({N} if holds_records else set())
        assert set(loaded.versions) == {"statsmodels", "patsy"}


def test_an_mlflow_folder_is_read_and_mlflow_loads_a_new_one(tmp_path):
    result = by_formula(sm.Logit, BINARY).fit(disp=0)
    loaded = load(save_with_mlflow("statsmodels", result, tmp_path))
    check(loaded, BINARY, result.predict(BINARY))

    refitter, checked = refitter_of(loaded, BINARY)
    saved = save_like(refitter.for_release().train(checked.records, 0), model_file(loaded.spec))
    (tmp_path / saved.name).mkdir()
    for name, content in saved.files.items():
        assert not numbers_in(content)
        (tmp_path / name).write_bytes(content)
    served = sys.modules["mlflow"].pyfunc.load_model(str(tmp_path / saved.name))
    np.testing.assert_allclose(served.predict(BINARY), result.predict(BINARY))


def test_looking_at_a_result_does_not_change_its_digest():
    result = by_name(sm.GLM, BINARY, family=BINOMIAL).fit()
    before = wrap(result).digest
    result.summary()
    assert wrap(result).digest == before != wrap(by_name(sm.GLM, BINARY[1:], family=BINOMIAL).fit()).digest


def refused():
    inputs, amounts = matrix(AMOUNTS), AMOUNTS[LABEL]
    trials = COUNTS.assign(failures=5)
    yield sm.OLS(amounts, inputs), "not fitted"
    yield sm.tsa.AutoReg(amounts, 1).fit(), "models time"
    yield sm.PHReg(amounts, inputs[COLUMNS]).fit(), "models time"
    yield sm.GEE(amounts, inputs, inputs.job).fit(), "GEE is not read directly"
    yield smf.ols("np.log(income) ~ age", AMOUNTS).fit(), r"predicts np.log\(income\)"
    yield (
        smf.glm("income + failures ~ age", trials, family=sm.families.Binomial()).fit(),
        r"predicts income \+ failures",
    )
    yield sm.GLM(trials[[LABEL, "failures"]], inputs, sm.families.Binomial()).fit(), "successes and failures"
    yield smf.ols("income ~ age + WEIGHT", AMOUNTS).fit(), "WEIGHT from outside the table"
    yield smf.ols("income ~ 1", AMOUNTS).fit(), "no input"


def test_what_predicts_no_label_of_the_table_is_refused_with_its_cause():
    for model, cause in refused():
        with pytest.raises(InputError, match=cause):
            wrap(model)


@pytest.mark.parametrize(
    ("kind", "frame", "arguments"),
    [
        (sm.GLM, COUNTS, {"family": POISSON, "exposure": np.exp(OFFSET)}),
        (sm.Poisson, COUNTS, {"offset": OFFSET}),
        (sm.NegativeBinomial, COUNTS, {"exposure": np.exp(OFFSET)}),
        (sm.Logit, BINARY, {"offset": OFFSET}),
    ],
)
def test_an_offset_must_be_named_and_is_then_in_the_answers_and_the_refit(kind, frame, arguments):
    result = by_formula(kind, frame, **arguments).fit(disp=0, maxiter=300)
    table = frame.assign(start=OFFSET)
    refitter, checked = refitter_of(result, table, offset="start")
    task = checked.target.task
    refitted = refitter.fit(checked.records, 0).answer(refitter.frames(checked.records))
    for answers in (checked.target.query(checked.records), refitted):
        scores = task.scores(answers)[:, -1] * getattr(task, "scale", 1)
        np.testing.assert_allclose(scores, result.predict(), rtol=1e-4)

    content = pickle.dumps(refitter.for_release().train(checked.records, 0))
    assert not numbers_in(content)
    result.remove_data()
    for model in (result, pickle.loads(content)):
        with pytest.raises(InputError, match="Name that column as its `offset`"):
            Checked(model, table)


def test_an_offset_that_the_fit_lacked_is_refused():
    with pytest.raises(InputError, match="Remove `offset`"):
        Checked(by_formula(sm.OLS, AMOUNTS).fit(), AMOUNTS.assign(start=OFFSET), offset="start")


@pytest.mark.parametrize(
    ("kind", "keyword"), [(sm.WLS, "weights"), (sm.GLM, "freq_weights"), (sm.GLM, "var_weights")]
)
def test_weights_go_where_the_original_had_them(kind, keyword):
    result = by_formula(kind, AMOUNTS, **{keyword: WEIGHT}).fit()
    refitter, checked = refitter_of(result, AMOUNTS.assign(w=WEIGHT), weight="w")
    new = refitter.train(checked.records, 0)
    np.testing.assert_allclose(new.params, result.params)
    assert new.df_resid == result.df_resid


@pytest.mark.parametrize("terms", ["job", "C(job, Treatment('pilot'))", "C(job.str.upper())"])
@pytest.mark.parametrize("lacking", ["clerk", "pilot"])
def test_a_refit_answers_about_a_category_that_its_records_lacked(terms, lacking):
    result = by_formula(sm.Logit, BINARY, f"age + hours + marital + {terms}").fit(disp=0)
    refitter, checked = refitter_of(result, BINARY)
    is_kept = (BINARY.job != lacking).to_numpy()
    answers = (
        refitter.fit(checked.records.take(is_kept), 0)
        .answer(refitter.frames(checked.records))
        .probabilities[:, 1]
    )
    expected = by_formula(sm.Logit, BINARY[is_kept], "age + hours + marital + job").fit(disp=0).predict()
    np.testing.assert_allclose(answers[is_kept], expected, atol=2e-3)


@pytest.mark.parametrize(("kind", "arguments"), [(sm.Poisson, {}), (sm.GLM, {"family": POISSON})])
def test_a_refit_copes_with_categories_that_foretell_the_label(kind, arguments):
    recipe = adapt(by_formula(kind, COUNTS, "age + marital * job", **arguments).fit(disp=0)).recipe()
    for seed in range(4):
        random = np.random.default_rng(seed)
        jobs = pd.Categorical(random.integers(0, 25, 70), range(25))
        frame, counts = TEXT[:70].assign(job=jobs)[["age", "marital", "job"]], random.poisson(1, 70)
        answers = recipe.fit(TrainingData(frame, counts), 0).predict(frame)
        assert answers.sum() == pytest.approx(counts.sum(), rel=0.01)  # as it is for any Poisson fit


@pytest.mark.parametrize(
    ("kind", "frame", "options", "is_lost"),
    [
        (sm.Logit, BINARY, {"alpha": [0, 5, 5, 5, 5], "disp": 0}, False),
        (sm.MNLogit, GRADES, {"alpha": 2, "disp": 0}, False),
        (sm.OLS, AMOUNTS, {"alpha": 0.5, "L1_wt": 0}, True),
        (sm.OLS, AMOUNTS, {"alpha": 3, "refit": True}, True),
        (sm.GLM, AMOUNTS, {"alpha": 0.5, "L1_wt": 0.5}, True),
    ],
)
def test_a_penalised_fit_is_refitted_with_its_penalty(kind, frame, options, is_lost):
    result = by_name(kind, frame).fit_regularized(**options)
    check(wrap(result), coded(frame), result.predict(matrix(frame)))
    refitter, checked = refitter_of(result, coded(frame), settings=options if is_lost else {})
    assert ("`settings`" in refitter.description) == is_lost
    new = refitter.train(checked.records, 0)
    np.testing.assert_allclose(new.params, result.params, atol=1e-6)
    assert not numbers_in(pickle.dumps(new))


def test_an_input_is_dropped_with_its_penalty_and_the_constant_keeps_its_place():
    given = matrix(BINARY)[["age", "hours", "const", "marital", "job"]]
    result = sm.Logit(BINARY[LABEL], given).fit_regularized(alpha=[9, 1, 0, 2, 3], disp=0)
    recipe = adapt(result).recipe().without(COLUMNS, [0, 2])
    new = recipe.fit(TrainingData(given[["hours", "job"]], BINARY[LABEL].to_numpy()), 0)
    expected = sm.Logit(BINARY[LABEL], given[["hours", "const", "job"]]).fit_regularized(
        alpha=[1, 0, 3], disp=0
    )
    pd.testing.assert_series_equal(new.params, expected.params)


@pytest.mark.parametrize("name", FITS)
def test_each_rung_shrinks_the_answers_and_its_lines_give_its_model(name):
    kind, frame, arguments, options = FITS[name]
    model = by_name(kind, frame, **arguments)
    recipe = adapt(model.fit(**options)).recipe()
    rungs = recipe.ladder(N)
    assert bool(rungs) == (name not in ("QuantReg", "RLM"))
    spreads = []
    for settings in rungs[2::4]:
        training = TrainingData(coded(frame)[COLUMNS], frame[LABEL].to_numpy())
        answers = np.asarray(recipe.with_settings(settings).fit(training, 0).predict(matrix(frame)))
        exec("\n".join(recipe.lines(settings, COLUMNS, [])), pasted := {})
        np.testing.assert_allclose(pasted["fit"](model).predict(matrix(frame)), answers, rtol=1e-3)
        spreads.append(answers.std(axis=0).sum())
    assert (np.diff(spreads) < 0).all()


def test_harden_drops_the_terms_of_a_secret_and_saves_a_result_without_records(tmp_path):
    frame = people(2_400).pipe(lambda one: one.assign(income=(one[LABEL] == "low") * 1))
    train, holdout = frame[:1_200], frame[1_200:].reset_index(drop=True)
    by_formula(sm.Logit, train).fit(disp=0).save(tmp_path / "model.pickle")
    hardened = attrisk.harden(
        tmp_path / "model.pickle",
        train,
        holdout=holdout,
        label=LABEL,
        sensitive="marital",
        policy={"max_exposure": 0.4},
        candidates=[{"without": ["marital"], "settings": {"shrinkage": 0.002}}],
        budget=2,
        max_recall_loss=1,
        trust_pickle=True,
        executor="local",
        out=tmp_path / "out",
    )
    assert (hardened.summary.outcome, hardened.summary.recipe.proof) == ("hardened", "equal")
    saved = sm.load(tmp_path / "out" / hardened.summary.model_file)
    assert not records_in(saved, train)
    exec("\n".join(hardened.summary.code), pasted := {})
    assert pasted["formula"] == "income ~ age + np.log(hours) + C(job)"
    own = pasted["fit"](smf.logit(pasted["formula"], train))
    np.testing.assert_allclose(saved.predict(holdout), own.predict(holdout), atol=1e-6)
