"""The spline learner and its kernels, each against a slow, obvious twin."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.optimize import brentq
from scipy.stats import chi2

from survboost import surv
from survboost.boosting.interactions import pair_scores
from survboost.data.cohort import read_cohort
from survboost.data.table import read_table
from survboost.datasets import load_dlbcl
from survboost.likelihood import CoxLikelihood
from survboost.likelihood.family import Derivatives
from survboost.splines import SmoothingSpline
from survboost.splines.basis import place_knots, upper_triangle
from survboost.splines.fits import (
    curve_gain,
    curve_values,
    fit_curve,
    level_means,
    level_penalty,
    level_weights,
    new_workspace,
    twice,
)
from survboost.splines.learner import SplineLearner
from survboost.splines.smoothers import prepare_smoothers
from survboost.splines.surface_learner import SurfaceLearner, margin

N = 120
FEATURES = {
    "normal": lambda rng: rng.normal(size=N),
    "skewed": lambda rng: rng.lognormal(sigma=1.5, size=N),
    "outlier": lambda rng: np.r_[1e6, rng.normal(size=N - 1)],
    "clumped": lambda rng: rng.integers(0, 8, N) + rng.choice([0, 1e-9], N),
    "five values": lambda rng: rng.integers(0, 5, N) * 1.0,
    "gaps": lambda rng: np.where(rng.random(N) < 0.2, np.nan, rng.normal(size=N)),
}


def derivatives(gradient):
    return Derivatives(0.0, gradient, None, None)


def slow_knots(x, most):
    values = np.unique(x[~np.isnan(x)])
    first, ninth = np.quantile(values, [0.1, 0.9])
    spread = ninth - first
    values = values.clip(first - 10 * spread, ninth + 10 * spread)
    wanted = values
    if len(values) > most:
        position = np.linspace(0, 1, len(values)) + (values - values[0]) / np.ptp(values)
        wanted = np.interp(np.linspace(0, 2, most), position, values)
    knots = [values[0]]
    for knot in wanted[1:-1]:
        if min(knot - knots[-1], values[-1] - knot) > 0.010471 * spread:
            knots.append(knot)
    return np.array([*knots, values[-1]])


def slow_smoother(x, weight, df):
    """The Gram matrix, and the matrix that takes residuals to fitted values, both dense."""
    known, knots = ~np.isnan(x), slow_knots(x[weight > 0], max(16, int(np.ceil(4 * df))))
    splines = BSpline(np.pad(knots, 3, mode="edge"), np.eye(len(knots) + 2), 3)
    B = splines(np.nan_to_num(x).clip(knots[0], knots[-1])) * known[:, None]
    gram, roughness = B.T * weight @ B, 0
    for node in 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3):  # Gauss's rule is exact for quadratics
        second = splines(knots[:-1] + node * np.diff(knots), nu=2)
        roughness += second.T * np.diff(knots) / 2 @ second

    def smoother(log_lam):
        penalty = np.exp(log_lam) * np.ptp(knots) ** 3 * roughness
        return B @ np.linalg.solve(gram + penalty, B.T * weight)

    df = min(df, len(knots) - 0.05)
    S = smoother(brentq(lambda log_lam: np.trace(smoother(log_lam)) - df, -20, 5, xtol=1e-13))
    return gram, S + np.outer(~known, weight * ~known) / (weight @ ~known + 10)


@pytest.mark.parametrize("most", [3, 16, 200])
@pytest.mark.parametrize("kind", FEATURES)
def test_knots(kind, most):
    x, knots = FEATURES[kind](np.random.default_rng(0)), np.zeros(most)
    pieces = place_knots(np.unique(x[~np.isnan(x)]), knots)
    assert_allclose(knots[: pieces + 1], slow_knots(x, most), atol=1e-11)


@pytest.mark.parametrize("df", [2.5, 4, 7])
@pytest.mark.parametrize("kind", FEATURES)
def test_the_banded_smoother_is_the_dense_one(kind, df):
    rng = np.random.default_rng(1)
    x, u, weight = FEATURES[kind](rng), rng.normal(size=N), rng.uniform(0.5, 2, N)
    weight[-10:] = 0
    gram, S = slow_smoother(x, weight, df)
    size, fitted = len(gram), S @ u
    ours = prepare_smoothers(x[:, None], weight, np.array([0]), df)
    assert_allclose(upper_triangle(ours.gram[0, :size]), np.triu(gram), atol=1e-11)
    work = new_workspace(size)
    for array in work:
        array[:] = 1  # as if used
    gain, _ = curve_gain(x, weight * u, ours, 0, work)
    assert gain == pytest.approx(weight @ (u**2 - (u - fitted) ** 2), rel=1e-6)
    fit_curve(x, weight * u, weight, ours, 0, values := np.empty(len(x)))
    assert_allclose(values, fitted - np.average(fitted, weights=weight), atol=1e-7)


@pytest.mark.parametrize(("kind", "df"), [("skewed", 2), ("binary", 4)])
def test_a_straight_smoother_is_least_squares(kind, df):
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=N) if kind == "skewed" else 3.0 + rng.integers(0, 2, N)
    u, weight = rng.normal(size=N), rng.uniform(0.5, 2, N)
    slope = np.polyfit(x, u, 1, w=np.sqrt(weight))[0]
    ours = prepare_smoothers(x[:, None], weight, np.array([0]), df)
    fit_curve(x, weight * u, weight, ours, 0, values := np.empty(len(x)))
    assert_allclose(values, slope * (x - np.average(x, weights=weight)), atol=1e-12)


@pytest.mark.parametrize("n_levels", [2, 12])
def test_label_means_are_ridge_regression_on_indicators(n_levels):
    rng = np.random.default_rng(0)
    codes, u, weight = rng.integers(0, n_levels + 1, N), rng.normal(size=N), rng.uniform(0.5, 2, N)
    x = np.where(codes == n_levels, np.nan, codes)
    weights = level_weights(x, weight, n_levels)
    lam, df = level_penalty(weights, 4)
    Z = np.eye(n_levels + 1)[codes]
    S = Z @ np.linalg.solve(Z.T * weight @ Z + lam * np.eye(n_levels + 1), Z.T * weight)
    centring = np.eye(N) - weight / weight.sum()
    assert 1 + np.trace(centring @ S) == pytest.approx(df) == min(4, n_levels + 1)
    gain, means = level_means(x, weight * u, weights, lam)
    assert_allclose(means[codes], S @ u, atol=1e-12)
    assert gain == pytest.approx(weight @ (u**2 - (u - S @ u) ** 2))


def test_the_learner_picks_what_trying_every_dense_smoother_would():
    rng = np.random.default_rng(0)
    table = read_table(np.column_stack([draw(rng) for draw in FEATURES.values()]))
    X, weight = table.block(), rng.uniform(0.5, 2, N)
    dense = [slow_smoother(x, weight, 4)[1] for x in X.T]
    chance = chi2.ppf(0.95, [np.trace(S) - 1 for S in dense])
    learner = SplineLearner(X, table.schema, weight, np.arange(X.shape[1]))
    u, winners = rng.normal(size=N), set()
    for _ in range(60):
        strengths = [weight @ (u**2 - (u - S @ u) ** 2) for S in dense] / chance
        term, values = learner.step(derivatives(weight * u))
        assert term.feature == strengths.argmax()
        assert learner.strength == pytest.approx(strengths.max(), rel=1e-5)
        u = u - 0.3 * values
        winners.add(term.feature)
    assert len(winners) > 3 and learner.evaluated < 60 * X.shape[1]


def test_copies_tie_and_the_first_wins():
    rng = np.random.default_rng(0)
    x = rng.normal(size=N)
    table = read_table(np.c_[np.ones(N), 7 - 3 * x, x, x / 7])
    learner = SplineLearner(table.block(), table.schema, np.ones(N), np.arange(4))
    assert {learner.step(derivatives(u))[0].feature for u in rng.normal(size=(50, N))} == {1}


def some_margins(rng):
    frame = pd.DataFrame({kind: FEATURES[kind](rng) for kind in ("normal", "skewed", "gaps")})
    table = read_table(frame.assign(site=pd.Categorical(rng.integers(0, 4, N))))
    weight = rng.uniform(0.5, 2, N)
    return table, weight, [margin(table.block(), table.schema, weight, j, 4) for j in range(4)]


def test_a_numbers_margin_is_the_dense_smoothers_first_eigenvectors():
    table, weight, margins = some_margins(np.random.default_rng(0))
    _, S = slow_smoother(table.block()[:, 0], weight, 4)
    shares = np.sort(np.linalg.eigvals(S).real)[::-1][1:4]
    assert_allclose(S @ margins[0].values.T, margins[0].values.T * shares, atol=1e-7)
    assert_allclose(margins[0].roughness, (1 / shares - 1) / (1 / shares[1] - 1), atol=1e-6)


@pytest.mark.parametrize("other", [1, 2, 3])
def test_a_surface_is_penalized_least_squares_on_the_products(other):
    rng = np.random.default_rng(0)
    table, weight, margins = some_margins(rng)
    left, right, u = margins[0], margins[other], rng.normal(size=N)
    Z = np.array([a * b for a in left.values for b in right.values]).T
    Z -= np.average(Z, axis=0, weights=weight)
    penalty = np.diag([a + b + 1e-3 for a in left.roughness for b in right.roughness])

    def smoother(lam):
        return Z @ np.linalg.solve(Z.T * weight @ Z + lam * penalty, Z.T * weight)

    S = smoother(brentq(lambda lam: np.trace(smoother(lam)) - 3, 1e-6, 1e6))
    no_splines = SplineLearner(table.block(), table.schema, weight, np.arange(0))
    learner = SurfaceLearner(no_splines, [(left, right)], weight, df=4)
    term, values = learner.step(derivatives(weight * u))
    assert_allclose(values, S @ u, atol=1e-8)
    assert_allclose(term.predict(table.block()), values, atol=1e-10)


def test_pair_scores_one_product_at_a_time(monkeypatch):
    monkeypatch.setattr("survboost.boosting.interactions._ROWS_AT_ONCE", 50)
    rng = np.random.default_rng(0)
    _, weight, margins = some_margins(rng)
    u = rng.normal(size=N)
    ours = pair_scores(margins, weight * u, weight)
    shares = [1 / (1 + one.roughness) / np.linalg.norm(1 / (1 + one.roughness)) for one in margins]
    for j, k in zip(*np.triu_indices(4, 1), strict=True):
        expected = sum(
            va * vb * (weight @ (u * a * b)) ** 2 / (weight @ (u * a * b) ** 2)
            for va, a in zip(shares[j], margins[j].values, strict=True)
            for vb, b in zip(shares[k], margins[k].values, strict=True)
        )
        assert ours[j, k] == pytest.approx(expected, rel=1e-7) == ours[k, j]


@pytest.mark.parametrize("df", [2.5, 4, 8])
@pytest.mark.parametrize("shape", ["uniform", "normal", "lognormal"])
def test_the_reduced_basis_is_near_the_exact_spline(shape, df):
    rng = np.random.default_rng(0)
    x = getattr(rng, shape)(size=500)
    cohort = read_cohort(x[:, None], surv(rng.exponential(np.exp(np.sin(2 * x))), np.ones(500)))
    at = CoxLikelihood(cohort.outcome).sweep(np.zeros(500))
    _, ours = SplineLearner(cohort.X, cohort.schema, cohort.weight, np.arange(1), df).step(at)
    exact = SmoothingSpline(df=df).fit(cohort.X[:, 0], at.gradient).predict(cohort.X[:, 0])
    assert np.linalg.norm(ours - exact) < 0.02 * np.linalg.norm(exact)


def test_skipping_never_changes_the_choice():
    X, y = load_dlbcl()
    rng = np.random.default_rng(0)
    X = X.iloc[:, :400].mask(rng.random((240, 400)) < 0.05)
    X = X.assign(**{f"group{k}": rng.choice(list("abcdef")[: 2 + k], 240) for k in range(5)})
    cohort = read_cohort(X, y, rng.uniform(0.5, 2, 240))
    arguments = cohort.X, cohort.schema, cohort.weight, np.arange(405)
    skipping, thorough = SplineLearner(*arguments), SplineLearner(*arguments)
    likelihood, score = CoxLikelihood(cohort.outcome, cohort.weight), np.zeros(240)
    for _ in range(300):
        at = likelihood.sweep(score)
        thorough._history.root_gain[:] = np.inf
        thorough._witnesses[:] = 0
        term, values = skipping.step(at)
        assert term.feature == thorough.step(at)[0].feature
        assert_allclose(term.predict(cohort.X), values, atol=1e-12)
        score += 0.1 * values
    assert thorough.evaluated == 300 * 405 and skipping.evaluated < thorough.evaluated / 3


def test_on_noise_no_kind_of_feature_crowds_out_the_others():
    rng, n, wins = np.random.default_rng(0), 200, []
    kinds = {
        "normal": lambda: rng.normal(size=n),
        "missing": lambda: np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
        "binary": lambda: rng.integers(0, 2, n),
        "3 labels": lambda: pd.Categorical(rng.integers(0, 3, n)),
        "20 labels": lambda: pd.Categorical(rng.integers(0, 20, n)),
    }
    X = pd.DataFrame({f"{kind}/{k}": draw() for kind, draw in kinds.items() for k in range(8)})
    cohort = read_cohort(X, surv(rng.exponential(size=n), rng.random(n) < 0.7))
    learner = SplineLearner(cohort.X, cohort.schema, cohort.weight, np.arange(40))
    at = CoxLikelihood(cohort.outcome).sweep(np.zeros(n))
    for _ in range(1500):
        term, _ = learner.step(at._replace(gradient=rng.permutation(at.gradient)))
        wins.append(X.columns[term.feature].split("/")[0])
    shares = pd.Series(wins).value_counts(normalize=True).reindex(kinds)
    assert shares.between(0.2 / 3, 0.2 * 2).all(), shares


@pytest.mark.parametrize("kind", FEATURES)
def test_twicing_adds_the_smooth_of_what_is_left(kind):
    rng = np.random.default_rng(0)
    x, u, weight = FEATURES[kind](rng), rng.normal(size=N), rng.uniform(0.5, 2, N)
    ours, work, twiced = (
        prepare_smoothers(x[:, None], weight, np.arange(1), 4),
        new_workspace(18),
        0 * u,
    )
    _, missing = curve_gain(x, weight * u, ours, 0, work)
    curve_values(x, ours, 0, work, twice(ours, 0, work, missing), twiced)
    S = slow_smoother(x, weight, 4)[1]
    assert_allclose(twiced, S @ u + S @ (u - S @ u), atol=1e-5)


@pytest.mark.parametrize("unit", [1e-60, 1.0, 1e60])
@pytest.mark.parametrize("noise", [1e-9, 1.0])
def test_no_bound_is_ever_below_the_gain(unit, noise):
    """With near copies, absent rows, weights of any size, and a gradient all but explained."""
    rng = np.random.default_rng(0)
    common = rng.normal(size=N)
    X = np.column_stack(
        [common + noise * draw(rng) for _ in range(20) for draw in FEATURES.values()]
    )
    table, weight = read_table(X), unit * rng.uniform(0.5, 2, N) * (rng.random(N) < 0.8)
    arguments = table.block(), table.schema, weight, np.arange(X.shape[1])
    skipping, u = SplineLearner(*arguments), common + noise * rng.normal(size=N)
    history = skipping._history
    for step in range(40):
        term, values = skipping.step(derivatives(weight * u))
        thorough = SplineLearner(*arguments)
        assert term.feature == thorough.step(derivatives(weight * u))[0].feature
        moved = np.linalg.norm(history.recent - history.recent[step % len(history.recent)], axis=1)
        bounds = history.root_gain + moved[history.reference]
        assert (bounds >= thorough._history.root_gain * (1 - 1e-9)).all()
        u = u - 0.1 * values
    assert skipping._witnesses.any() or noise < 1
