"""The defaults that follow a cohort's size, and what the folds of a large table share."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from survboost import CompetingRisks, SplineBoost, SurvBoost, TreeBoost, load, surv
from survboost.boosting.loop import Run
from survboost.metrics import calibration_slope, concordance
from survboost.model.fitted import total_of
from survboost.model.terms import sum_of
from survboost.splines.fits import fit_curve
from survboost.splines.smoothers import prepare_smoothers, reweighted

MODELS = [SplineBoost(), TreeBoost(), SurvBoost()]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def study(n, seed=0, p=5):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((n, p))).add_prefix("x")
    risk = 0.4 * X["x0"] ** 2 + np.sin(1.5 * X["x1"]) + 0.5 * X["x2"]
    death, censoring = rng.exponential(np.exp(-risk)), rng.exponential(1.5, n)
    return X, surv(np.minimum(death, censoring), death <= censoring), risk.to_numpy()


@pytest.fixture
def runs(monkeypatch):
    """Every boosting run that is begun."""
    begun, begin = [], Run.__init__

    def recording(run, *arguments):
        begin(run, *arguments)
        begun.append(run)

    monkeypatch.setattr(Run, "__init__", recording)
    return begun


def held_out_parts(runs):
    return len({run.fold.held.tobytes() for run in runs if run.held_loss is not None})


@every_model
def test_one_held_out_fifth_gives_numbers_that_are_true_of_new_patients(model, runs, tmp_path):
    (X, y, _), (X_new, y_new, risk) = study(12_000), study(40_000, seed=1)
    model = clone(model).fit(X, y)
    assert held_out_parts(runs) == 1 and runs[-1].held_loss is None
    assert model.score(X_new, y_new) > concordance(y_new, risk) - 0.01
    assert calibration_slope(y_new, model.predict(X_new)).slope == pytest.approx(1, abs=0.1)
    times = np.array([0.1, 0.5, 1.5])
    error = model.predict_survival(X_new, times) - np.exp(-np.outer(np.exp(risk), times))
    assert error.mean().abs().max() < 0.01
    assert model.time_varying_.empty
    model.save(tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict(X_new), model.predict(X_new))


@pytest.mark.parametrize(
    ("model", "parts"),
    [
        (TreeBoost(cv=5, learning_rate=1), 5),
        (TreeBoost(stopping="cv", learning_rate=1), 5),
        (SplineBoost(cv=2), 2),
        (SurvBoost(cv=2), 2),
        (SplineBoost(blocks={"a": ["x0", "x1", "x2", "x3"], "b": ["x4"]}), 5),
    ],
    ids=repr,
)
def test_folds_that_are_asked_for_or_needed_are_all_fitted(model, parts, runs):
    clone(model).fit(*study(10_000)[:2])
    assert held_out_parts(runs) == parts


def test_a_rate_a_tree_size_and_a_share_that_are_set_are_obeyed(runs):
    X, y, _ = study(10_000)
    chosen = TreeBoost().fit(X, y)
    assert chosen.learning_rate_ > 0.05 and max(len(t.node) for t in chosen.model_.terms) == 20
    runs.clear()
    told = TreeBoost(learning_rate=0.5, max_splits=2, validation_fraction=0.4).fit(X, y)
    assert told.learning_rate_ == 0.5 and max(len(t.node) for t in told.model_.terms) == 2
    assert runs[0].fold.held.mean() == pytest.approx(0.4, abs=0.001)


def test_fixed_steps_mean_the_same_at_any_size():
    X, y, _ = study(10_000)
    explicit = TreeBoost(n_estimators=5, learning_rate=0.05, max_splits=4).fit(X, y)
    assert np.array_equal(TreeBoost(n_estimators=5).fit(X, y).predict(X), explicit.predict(X))


def test_heavy_weights_do_not_make_a_cohort_large(runs):
    X, y, _ = study(300)
    assert SplineBoost().fit(X, y, np.full(300, 1000.0)).learning_rate_ == 0.05
    assert held_out_parts(runs) == 5


def test_a_rare_cause_in_a_large_cohort_gets_all_its_folds(runs):
    X, y, _ = study(10_000)
    cause = y["event"] * np.where(np.arange(len(y)) % 50, 1, 2)
    CompetingRisks(TreeBoost()).fit(X, surv(y["time"], cause, causes=[1, 2], censored_value=0))
    common = [run for run in runs if run.loss.size > 1000]
    assert held_out_parts(common) == 1
    assert held_out_parts([run for run in runs if run not in common]) == 5


def test_replayed_trees_keep_a_constraint_and_a_mandatory_column():
    X, y, _ = study(10_000)
    model = TreeBoost(monotonic_cst={"x1": 1}).fit(X, y)
    grid = X.iloc[[0] * 50].assign(x1=np.linspace(-3, 3, 50))
    assert (np.diff(model.predict(grid)) >= -1e-12).all()
    model = TreeBoost(mandatory=["x2"]).fit(X, y)
    ends = model.predict(pd.concat([X.assign(x2=-1.0), X.assign(x2=1.0)], ignore_index=True))
    assert np.diff(ends.reshape(2, -1).mean(axis=1)) / 2 == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("loss", ["aft", "odds"])
def test_trees_are_replayed_under_the_other_losses(loss):
    (X, y, _), (X_new, y_new, risk) = study(10_000), study(10_000, seed=1)
    assert TreeBoost(loss=loss).fit(X, y).score(X_new, y_new) > concordance(y_new, risk) - 0.015


def test_a_large_cohort_still_shows_an_effect_that_turns_round():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"treated": rng.integers(0, 2, 10_000), "age": rng.standard_normal(10_000)})
    early, late = (np.exp(0.5 * X["age"] + sign * 0.5 * X["treated"]) for sign in (1, -1))
    clock = rng.exponential(size=len(X))
    death = np.where(clock < 0.5 * early, clock / early, 0.5 + (clock - 0.5 * early) / late)
    model = SurvBoost().fit(X, surv(np.minimum(death, 2), death < 2))
    pair = pd.DataFrame({"treated": [0, 1], "age": 0.0})
    found = [np.diff(model.predict(pair, time=time))[0] for time in (0.2, 1.2)]
    assert found == pytest.approx([0.5, -0.5], abs=0.15)


@pytest.mark.parametrize("model", [SplineBoost(), TreeBoost(subsample=1.0), SurvBoost()], ids=repr)
def test_what_folds_share_tells_them_nothing_of_the_outcome(model, runs):
    """With the held-out outcomes shuffled, a fold takes the very same steps."""
    X, y, _ = study(120, p=2200)
    held = np.arange(120) % 3 == 0
    model = clone(model).set_params(cv=[(np.flatnonzero(~held), np.flatnonzero(held))])
    shuffled = y.copy()
    shuffled[held] = y[held].iloc[::-1].set_axis(y.index[held])
    curves = []
    for outcome in y, shuffled:
        runs.clear()
        model.fit(X, outcome)
        fold = next(run for run in runs if run.held_loss is not None)
        assert fold.fold.cohort.shared is not None
        curves.append((fold.train[:15], fold.held[:15]))
    (train, judged), (other_train, other_judged) = curves
    assert not np.allclose(judged, other_judged)
    np.testing.assert_allclose(train, other_train, rtol=1e-9)


def test_a_fold_on_shared_knots_fits_by_least_squares_on_its_own_rows():
    """A smoother keeps a line whole. It would shrink it, if held-out rows counted as zeros."""
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.standard_t(3, (200, 2)))
    X[::7, 1], weight, columns = np.nan, 1.0 * (rng.random(200) < 0.7), np.arange(2)
    smoothers = reweighted(prepare_smoothers(X, np.ones(200), columns, 4), X, weight, columns)
    line = X[:, 0] - np.average(X[:, 0], weights=weight)
    fit_curve(X[:, 0], weight * line, weight, smoothers, 0, values := np.empty(len(X)))
    np.testing.assert_allclose(values, line, atol=1e-8)
    assert smoothers.missing_weight[1] == weight[::7].sum()


def test_a_fold_on_shared_knots_stays_level_beyond_its_own_rows(runs):
    X, y, _ = study(120, p=2200)
    SplineBoost().fit(X, y)
    run = runs[1]
    matrix, held, terms = run.fold.cohort.X, run.fold.held, total_of(run.stages)
    clipped = np.clip(matrix, matrix[~held].min(axis=0), matrix[~held].max(axis=0))
    used = [term.feature for term in terms]
    assert (clipped != matrix)[:, used].any()
    np.testing.assert_allclose(sum_of(terms, matrix), run.score, atol=1e-10)
    np.testing.assert_allclose(sum_of(terms, clipped), run.score, atol=1e-10)


@every_model
def test_threads_do_not_change_what_is_shared(model):
    X, y, _ = study(120, p=2200)
    one, two = (clone(model).set_params(n_jobs=k).fit(X, y).predict(X) for k in (1, 2))
    assert np.array_equal(one, two)
