import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from support import reference

from survboost.splines import SmoothingSpline

FITS = [
    pytest.param(data, fit, id=f"{data['name']}-{fit['method']}-{fit['target_df']}")
    for data in reference("smooth_spline")["datasets"]
    for fit in data["fits"]
]


def scatter(n=60, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=n)
    return x, np.sin(6 * x) + rng.normal(scale=0.3, size=n)


@pytest.mark.parametrize(("data", "fit"), FITS)
def test_matches_the_dense_solution_at_a_given_penalty(data, fit):
    exact = fit["exact"]
    spline = SmoothingSpline(lam=exact["lambda"]).fit(data["x"], data["y"], data["w"])
    assert_allclose(spline.knots_, data["knots"])
    assert_allclose(spline.predict(data["x_new"]), exact["predicted"], rtol=0, atol=1e-7)
    for name in ("fitted", "leverage", "df", "gcv", "cv"):
        assert_allclose(getattr(spline, f"{name}_"), exact[name], rtol=0, atol=1e-7)


@pytest.mark.parametrize(("data", "fit"), FITS)
def test_searches_find_the_dense_solution(data, fit):
    settings = {"df": fit["target_df"]} if fit["method"] == "df" else {"criterion": fit["method"]}
    spline = SmoothingSpline(**settings).fit(data["x"], data["y"], data["w"])
    assert_allclose(spline.fitted_, fit["exact"]["fitted"], rtol=0, atol=1e-5)
    assert_allclose(spline.lam_, fit["exact"]["lambda"], rtol=1e-3)


def rational_spline(x, y, w, lam):
    """Values and second derivatives at the knots, from the banded equations without rounding."""
    x, y, w = (np.array([Fraction(v) for v in values]) for values in (x, y, w))
    h, m, lam = np.diff(x), len(x) - 2, Fraction(lam)
    Q, R = np.full((m + 2, m), Fraction(0)), np.full((m, m), Fraction(0))
    for j in range(m):
        Q[j : j + 3, j] = 1 / h[j], -1 / h[j] - 1 / h[j + 1], 1 / h[j + 1]
        R[j, j] = (h[j] + h[j + 1]) / 3
        if j:
            R[j, j - 1] = R[j - 1, j] = h[j] / 6
    system = np.column_stack([R + lam * (Q.T / w) @ Q, Q.T @ y])
    for j in range(m):
        pivot = system[j] / system[j, j]
        system -= np.outer(system[:, j], pivot)
        system[j] = pivot
    bend = system[:, -1]
    return (y - lam * (Q @ bend) / w).astype(float), np.r_[0, bend.astype(float), 0]


@pytest.mark.parametrize("lam", [1e-6, 1e-2, 1e6])
@pytest.mark.parametrize(
    "x",
    [
        [0, 1e-200, 1e-15, 0.3, 0.3 + 1e-16, 0.5, 0.5 + 1e-9, 0.8, 1 - 1e-16, 1],
        [0, 0.1, 0.2, 0.35, 0.4, 0.6, 0.7, 0.9, 1, 1e9],
    ],
    ids=["nearly tied", "outlier"],
)
def test_matches_rational_arithmetic_on_hard_knots(x, lam):
    rng = np.random.default_rng(0)
    y, w = rng.normal(size=10), 10 ** rng.uniform(-3, 3, size=10)
    value, bend = rational_spline(x, y, w, lam)
    spline = SmoothingSpline(lam=lam).fit(x, y, w)
    assert_allclose(spline.fitted_, value, rtol=0, atol=1e-10)
    assert_allclose(spline.predict(x, 2), bend, rtol=0, atol=1e-6 * np.abs(bend).max())


@pytest.mark.parametrize("derivative", [0, 1, 2])
@pytest.mark.parametrize("settings", [{"df": 2}, {"df": 7}, {"df": 60}, {"lam": 0}])
def test_is_the_natural_spline_through_its_fitted_values(settings, derivative):
    x, y = scatter()
    spline = SmoothingSpline(**settings).fit(5 * x, y)
    grid = np.linspace(*spline.knots_[[0, -1]], 301)
    expected = CubicSpline(spline.knots_, spline.fitted_, bc_type="natural")(grid, derivative)
    tolerance = 1e-8 * max(1, np.abs(expected).max())
    assert_allclose(spline.predict(grid, derivative), expected, rtol=0, atol=tolerance)


def test_the_extremes_are_the_line_and_the_data():
    x, y = scatter()
    line = np.polyval(np.polyfit(x, y, 1), [-3, 0.5, 4])
    for spline in SmoothingSpline(df=2), SmoothingSpline(lam=np.inf):
        assert_allclose(spline.fit(x, y).predict([-3, 0.5, 4]), line)
    assert_allclose(SmoothingSpline(lam=0).fit(x, y).predict(x), y)


def test_leave_one_out_error_is_that_of_refitting():
    x, y = scatter(25)
    x, w = x.round(1), np.linspace(0.5, 2, 25)
    refits = [SmoothingSpline(lam=1e-3).fit(x, y, w * (np.arange(25) != i)) for i in range(25)]
    errors = [y[i] - refit.predict(x)[i] for i, refit in enumerate(refits)]
    expected = np.average(np.square(errors), weights=w)
    assert_allclose(SmoothingSpline(lam=1e-3).fit(x, y, w).cv_, expected)


def test_order_shift_scale_and_copies_change_nothing():
    x, y = scatter()
    w = np.random.default_rng(1).integers(0, 4, size=60)
    expected = SmoothingSpline(df=6).fit(x, y, w).predict(x)
    copies = SmoothingSpline(df=6).fit(np.repeat(x, w)[::-1], np.repeat(y, w)[::-1])
    assert_allclose(copies.predict(x), expected, atol=1e-10)
    for moved in 1e4 - 3 * x, 1e-120 * x, 1e120 * x:
        spline = SmoothingSpline(df=6).fit(moved, y + 1e4, w)
        assert_allclose(spline.predict(moved) - 1e4, expected, atol=1e-9)


@pytest.mark.parametrize("criterion", ["gcv", "cv"])
@pytest.mark.parametrize(
    ("x", "y"), [([0, 1], [1, 3]), ([0, 0, 1], [0, 2, 3]), ([0, 0.5, 0.7, 1], [1, 2, 2.4, 3])]
)
def test_tiny_and_noiseless_data_give_the_line(x, y, criterion):
    assert_allclose(SmoothingSpline(criterion=criterion).fit(x, y).predict([0, 2]), [1, 5])


def test_many_rows_stay_accurate_in_linear_memory():
    x, y = scatter(100_000)
    SmoothingSpline(df=3).fit(x[:9], y[:9])  # compile outside the measurement
    tracemalloc.start()
    spline = SmoothingSpline(df=12).fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * x.nbytes
    assert_allclose(spline.df_, 12, atol=1e-8)
    # At the minimum, the residuals to the left of a point have the moment lam * f'' about it.
    residual, points = y - spline.predict(x), np.array([0.2, 0.7, 1.0])
    moments = np.maximum(points[:, None] - x, 0) @ residual
    assert_allclose(moments, spline.lam_ * spline.predict(points, 2), atol=1e-6)


def test_takes_a_table_of_one_column():
    x, y = scatter()
    frame = pd.DataFrame({"dose": x})
    expected = SmoothingSpline(df=5).fit(x, y).predict(x)
    assert_allclose(SmoothingSpline(df=5).fit(frame, pd.Series(y)).predict(frame), expected)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"df": 3, "lam": 1}, {}, "only one"),
        ({"df": 1.5}, {}, "between 2 and 4"),
        ({"df": "auto"}, {}, "between 2 and 4"),
        ({"lam": -1}, {}, "zero or more"),
        ({"lam": np.nan}, {}, "zero or more"),
        ({"criterion": "aic"}, {}, "'gcv', 'cv'"),
        ({}, {"x": [1, 1, 1, 1]}, "two distinct"),
        ({}, {"x": [1, 2, np.nan, 4]}, "x"),
        ({}, {"x": np.eye(4)}, "x"),
        ({}, {"y": [1, 2, np.inf, 4]}, "y"),
        ({}, {"y": [1, 2, 3]}, "y"),
        ({}, {"sample_weight": [1, 1, -1, 1]}, "negative"),
        ({}, {"sample_weight": [0, 0, 1, 0]}, "two distinct"),
    ],
)
def test_bad_input_is_named(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        SmoothingSpline(**settings).fit(**{"x": [1, 2, 3, 4], "y": [1, 0, 2, 1], **arguments})
