import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, fdtrc, logit, stdtrit
from scipy.stats import linregress
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from support import shared_file

from survboost.additive import AdditiveModel
from survboost.splines import SmoothingSpline
from survboost.splines.inference import Regression, Sample

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
every_family = pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])


@pytest.fixture(scope="module")
def prostate():
    return json.loads(shared_file("reference/prostate.json").read_text(encoding="utf-8"))


def sample(family, n=150, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.uniform(-1, 1, n)
    X = pd.DataFrame({"a": a, "b": (a + rng.normal(size=n)).round(1)})
    eta = np.sin(3 * a) + 0.3 * X["b"]
    draws = {
        "gaussian": rng.normal(eta),
        "binomial": rng.uniform(size=n) < expit(eta),
        "poisson": rng.poisson(np.exp(eta)),
    }
    return X, draws[family]


@pytest.mark.parametrize("which", range(6))
def test_matches_gam_on_the_prostate_data(prostate, which):
    case, data = [prostate["full_model"], *prostate["step_path"]][which], prostate["data"]
    table = pd.DataFrame(data).astype({"gleason": "category"})
    smooth, lines = np.atleast_1d(case["smooth"]).tolist(), np.atleast_1d(case["linear"] or [])
    X = table[smooth + [name.replace("factor(gleason)", "gleason") for name in lines]]
    model = AdditiveModel(dict(zip(smooth, np.add(case["df"], 1), strict=True))).fit(
        X, data["lpsa"]
    )
    tests = model.summary().loc[smooth]
    for source, tolerance in ("exact", 1e-6), ("r", 2e-3):
        assert_allclose(model.predict(X), case[source]["fitted"], rtol=0, atol=tolerance)
        assert_allclose(tests["npar_f"], case[source]["npar_f"], rtol=0, atol=tolerance)
    customary = fdtrc(tests["npar_df"], model.df_residual_, tests["npar_f"])
    assert_allclose(customary, case["r"]["npar_p"], rtol=0, atol=2e-3)
    assert_allclose(model.deviance_, case["exact"]["rss"], rtol=0, atol=1e-6)
    assert model.df_residual_ == case["exact"]["df_residual"]


def test_the_search_follows_the_reference_path(prostate):
    data = pd.DataFrame(prostate["data"])
    X = data[["lcavol", "lweight", "lcp", "pgg45"]]
    steps = AdditiveModel(df=5, stepwise=[1, 2, 3, 5]).fit(X, data["lpsa"]).steps_
    expected = [step["exact"]["step_aic"] for step in prostate["step_path"]]
    assert_allclose(steps["aic"], expected, rtol=0, atol=1e-6)


@every_family
def test_the_search_adds_a_curve_and_ends_where_no_move_helps(family):
    X, y = sample(family, n=400)
    model = AdditiveModel(df=1, family=family, stepwise=[1, 2, 5]).fit(X, y)
    assert model.df_["a"] == 5 and model.steps_["aic"].is_monotonic_decreasing
    again = AdditiveModel(model.df_.to_dict(), family=family).fit(X, y)
    assert_allclose(again.predict(X), model.predict(X))


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_lines_are_a_generalized_linear_model(family):
    X, y = sample(family)
    ours = AdditiveModel(df=2, family=family).fit(X, y).predict(X)
    settings = {"solver": "newton-cholesky", "tol": 1e-12}
    if family == "binomial":
        theirs = LogisticRegression(C=1e12, **settings).fit(X, y).predict_proba(X)[:, 1]
    else:
        theirs = PoissonRegressor(alpha=0, **settings).fit(X, y).predict(X)
    assert_allclose(ours, theirs, atol=1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_each_curve_is_the_spline_of_its_working_residuals(family):
    X, y = sample(family)
    weight, offset = np.linspace(0.5, 2, 150), np.linspace(-0.3, 0.3, 150)
    model = AdditiveModel({"a": 5, "b": 3}, family=family).fit(X, y, weight, offset)
    mu, terms = model.predict(X, offset), model.explain(X)
    eta, variance = (logit(mu), mu * (1 - mu)) if family == "binomial" else (np.log(mu), mu)
    assert_allclose(model.intercept_ + terms.sum(axis=1) + offset, eta, atol=1e-12)
    for name, df in model.df_.items():
        spline = SmoothingSpline(df).fit(
            X[name], terms[name] + (y - mu) / variance, weight * variance
        )
        assert_allclose(spline.predict(X[name]), terms[name], atol=1e-6)
    with pytest.raises(ValueError, match="offset"):
        model.predict(X)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_survey_weights_and_extra_variance_invent_no_curve(family):
    rng, p = np.random.default_rng(0), []
    for _ in range(60):
        x = rng.uniform(-1, 1, 120)
        y = rng.poisson(np.exp(x + 2) * rng.gamma(3, 1 / 3, 120))
        y = y if family == "poisson" else rng.normal(x, 0.2 + x**2)
        model = AdditiveModel(family=family).fit(x[:, None], y, rng.choice([10, 30], 120))
        p.append(model.summary()["p"].iloc[0])
    assert 0.38 < np.mean(p) < 0.62 and np.mean(np.array(p) < 0.05) < 0.12


def test_bands_cover_a_curve_that_is_oversmoothed_and_tied_to_another():
    rng, covered = np.random.default_rng(0), []
    for _ in range(25):
        a = rng.uniform(-1, 1, 200)
        X = np.c_[a, a**2 + rng.normal(scale=0.2, size=200)]
        band = AdditiveModel().fit(X, rng.normal(np.sin(6 * a), 0.5)).effect("x0")
        truth = np.sin(6 * band["value"]) - np.sin(6 * a).mean()
        within = truth.between(band["lower"], band["upper"])
        covered.append([within.mean(), ((truth - band["effect"]).abs() < 2 * band["se"]).mean()])
    assert np.mean(covered, axis=0).min() >= 0.92


def test_the_band_of_a_line_is_the_textbook_one_when_weights_are_counts():
    X, y = sample("gaussian")
    weight = 1 + np.arange(150) % 3
    band = AdditiveModel(2, robust=False).fit(X[["a"]], y, weight).effect("a")
    copies = linregress(np.repeat(X["a"], weight), np.repeat(y, weight))
    error = copies.stderr * (band["value"] - np.average(X["a"], weights=weight)).abs()
    assert_allclose(band["se"], error)
    assert_allclose(band["upper"], band["effect"] + stdtrit(weight.sum() - 2, 0.975) * error)


@every_family
def test_the_weights_scale_changes_no_band_test_or_search(family):
    X, y = sample(family)
    weight = 1 + np.arange(150) % 3
    for stepwise in None, [1, 2, 4]:
        model = AdditiveModel(family=family, stepwise=stepwise)
        small, large = (clone(model).fit(X, y, k * weight) for k in (1e-3, 50))
        assert_allclose(small.summary(), large.summary(), atol=1e-5)
        assert_allclose(small.effect("a"), large.effect("a"), atol=1e-5)
        assert small.summary()["p"].isna().all() == bool(stepwise)


def test_noise_that_a_search_lets_in_has_a_band_that_reaches_zero():
    rng = np.random.default_rng(0)
    model = AdditiveModel(1, stepwise=[1, 2]).fit(rng.normal(size=(200, 25)), rng.normal(size=200))
    bands = pd.concat([model.effect(name) for name in model.summary().index])
    assert ((bands["lower"] <= 0) & (bands["upper"] >= 0)).all()


def test_gaps_in_a_confounder_invent_no_effect():
    rng = np.random.default_rng(0)
    stage = rng.normal(size=1000)
    X = pd.DataFrame({"dose": stage + rng.normal(size=1000), "stage": stage})
    X.loc[::3, "stage"] = np.nan
    model = AdditiveModel(2).fit(X, rng.normal(2 * stage))
    band = model.effect("dose")
    assert model.n_complete_ == 666 and ((band["lower"] <= 0) & (band["upper"] >= 0)).all()


def test_only_the_columns_that_have_a_term_are_needed():
    X, y = sample("gaussian")
    model = AdditiveModel(dict.fromkeys(X, 1) | {"a": 4}).fit(X, y)
    assert np.array_equal(model.predict(X[["a"]]), model.predict(X))
    assert model.explain(X[["a"]]).equals(model.explain(X))
    with pytest.raises(ValueError, match="'a'"):
        model.predict(X.drop(columns="a"))


def test_a_polars_table_is_matched_by_name():
    pl = pytest.importorskip("polars")
    X, y = sample("gaussian")
    table = pl.DataFrame(X.to_dict("list"))
    model = AdditiveModel().fit(table, pl.Series(y))
    assert_allclose(model.predict(table.select("b", "a")), AdditiveModel().fit(X, y).predict(X))


@every_family
def test_order_copies_shifts_and_scales_change_nothing(family):
    X, y = sample(family)
    X = X.mask(X > 1.8).assign(group=np.tile(["u", "v", "w"], 50))
    weight = np.random.default_rng(1).integers(0, 4, 150)
    model = AdditiveModel(family=family, robust=False).fit(X, y, weight)
    rows, moved = np.repeat(np.arange(150), weight)[::-1], X.assign(a=1e3 - 1e-3 * X["a"])
    other = AdditiveModel(family=family, robust=False).fit(moved.iloc[rows], y[rows])
    assert_allclose(other.predict(moved), model.predict(X), atol=1e-6)
    assert_allclose(other.summary(), model.summary(), atol=1e-5)


def test_awkward_columns_fit():
    X, y = sample("gaussian")
    X = X.assign(flag=X["a"] > 0, three=np.arange(150) % 3)
    expected = AdditiveModel().fit(X, y)
    more = X.assign(flat=2.0, empty=np.nan, label="u", twin=X["flag"])
    model = AdditiveModel().fit(more, y)
    assert model.df_.tolist() == [4, 4, 2, 3, 1, 1, 1, 2]
    assert model.df_residual_ == expected.df_residual_
    assert_allclose(model.predict(more[more.columns[::-1]]), expected.predict(X), atol=1e-8)
    assert not model.effect("flat")["effect"].any()
    assert model.effect("twin")["se"].isna().all() and model.effect("a")["se"].notna().all()
    assert np.isfinite(AdditiveModel().fit(twins := X.assign(twin=X["a"]), y).predict(twins)).all()


@pytest.mark.parametrize("level", [0.0, 3.0, 1e9])
def test_a_constant_response_is_fitted_and_not_tested(level):
    X, _ = sample("gaussian")
    model = AdditiveModel().fit(X, np.full(150, level))
    assert_allclose(model.predict(X), level, atol=1e-12)
    assert model.summary()["p"].isna().all()


@pytest.mark.parametrize("df", [2, 4])
def test_separation_gives_a_finite_fit_and_says_so(df):
    X, _ = sample("binomial", n=60)
    model = AdditiveModel(df, family="binomial").fit(X, X["a"] > 0)
    clear = X[X["a"].abs() > 0.1]
    assert model.separated_ and ((model.predict(clear) > 0.5) == (clear["a"] > 0)).all()
    assert (model.effect("a")[["lower", "upper"]].abs() < 30).all(axis=None)


@pytest.mark.parametrize(("family", "expected"), [("binomial", 0.5 / 5), ("poisson", 0.5 / 4)])
@pytest.mark.parametrize("scale", [1, 1000])
def test_carriers_without_an_event_get_half_a_one(family, expected, scale):
    X, y = pd.DataFrame({"carrier": np.arange(100) < 4}), np.r_[np.zeros(60), np.ones(40)]
    model = AdditiveModel(family=family).fit(X, y, np.full(100, scale))
    assert_allclose(model.predict(X[:1]), expected, rtol=1e-6)
    band = model.effect("carrier").iloc[-1]
    assert -7 < band["lower"] < 0 < band["upper"]  # four of four happens one time in eight
    assert not AdditiveModel(family=family).fit(X, np.roll(y, 1)).separated_


def test_works_in_a_grid_search_and_pickles():
    X, y = sample("gaussian")
    search = GridSearchCV(AdditiveModel(), {"df": [2, 5]}, cv=3).fit(X, y)
    assert search.best_params_ == {"df": 5}
    assert_allclose(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"df": 1.5}, {}, "df must be 1"),
        ({"df": {"c": 3}}, {}, "'c'"),
        ({"df": {"a": "smooth"}}, {}, "df of 'a'"),
        ({"df": 150}, {}, "degrees of freedom"),
        ({"family": "gamma"}, {}, "family"),
        ({"family": "binomial"}, {}, "outside 0 to 1"),
        ({"family": "poisson"}, {}, "negative"),
        ({"stepwise": True}, {}, "list of df"),
        ({"robust": "no"}, {}, "True or False"),
        ({"robust": False}, {"sample_weight": np.full(150, 1 / 150)}, "do not normalize"),
        ({}, {"y": np.full(150, np.nan)}, "y is missing"),
        ({}, {"y": pd.Series(np.arange(150.0))[::-1]}, "order"),
    ],
)
def test_bad_input_is_named(settings, arguments, message):
    X, y = sample("gaussian")
    with pytest.raises(ValueError, match=message):
        AdditiveModel(**settings).fit(**{"X": X, "y": y, **arguments})


def test_weights_that_leave_no_residual_df_give_the_fit_of_copies_and_no_bands():
    X, y = sample("gaussian", n=30)
    weight = np.r_[40, 40, np.ones(28, dtype=int)]  # as much evidence as about four rows
    copies = np.repeat(np.arange(30), weight)
    model = AdditiveModel(df=4).fit(X, y, weight)
    expected = AdditiveModel(df=4).fit(X.iloc[copies], y[copies]).predict(X)
    assert_allclose(model.predict(X), expected, atol=1e-6)
    assert model.df_residual_ == 0 and model.summary()[["npar_f", "p"]].isna().all(axis=None)
    assert model.effect("a")[["se", "lower", "upper"]].isna().all(axis=None)
    with pytest.raises(ValueError, match="rows count for only"):
        AdditiveModel(df=4, stepwise=[1, 2, 4]).fit(X, y, weight)


@pytest.mark.parametrize("robust", [True, False])
@pytest.mark.parametrize("likeness", [0.0, 1e3])  # the second is too ill-conditioned for a shortcut
def test_taking_columns_out_of_a_regression_is_fitting_without_them(robust, likeness):
    rng, n = np.random.default_rng(0), 80
    columns = rng.normal(size=(7, n)) + likeness * rng.normal(size=n)
    y = columns[0] + rng.standard_t(4, n)
    sample = Sample(y, rng.uniform(0.5, 3, n), rng.normal(size=n), "gaussian", robust)
    reduced = Regression(sample, np.zeros(n), columns).without(slice(3, 6))
    afresh = Regression(sample, np.zeros(n), np.delete(columns, [2, 3, 4], axis=0))
    extras = [columns[2:4], columns[4:5]]
    assert_allclose(reduced.p_values(extras), afresh.p_values(extras), rtol=1e-7)
    assert_allclose(reduced.leverage, afresh.leverage, atol=1e-10)
