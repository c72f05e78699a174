"""The plots draw the right numbers, and show every name as it was typed."""

import io
from html import unescape

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from support import reference

from survboost import PenalizedCox, SplineBoost, metrics, plots, surv
from survboost.model_selection import compare_models

FITS, R = reference("cox_fit"), reference("metrics")
NAMES = ["cost_$_$", "_hidden", "<b>β</b>"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fitted():
    rng, n = np.random.default_rng(0), 200
    x, z, level = rng.normal(size=n), rng.normal(size=n), rng.integers(0, 3, n)
    y = surv(rng.exponential(size=n) * np.exp(-x - z - level), rng.random(n) < 0.8)
    columns = [np.where(x > 1.5, np.nan, x), z, np.array(["$a$", "_b", None])[level]]
    X = pd.DataFrame(dict(zip(NAMES, columns, strict=True)), [f"_p${i}$" for i in range(n)])
    y.index = X.index
    return SplineBoost(n_estimators=40, learning_rate=0.3).fit(X, y), X, y


def shown(ax):
    """The figure as SVG, in which plain text stays whole and a formula falls into single glyphs."""
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer := io.StringIO(), format="svg")
    return unescape(buffer.getvalue())


def test_names_are_shown_as_typed(fitted):
    model, X, y = fitted
    table = compare_models(dict.fromkeys(NAMES, PenalizedCox(alpha=0)), X, y, cv=2)
    for ax, texts in [
        (plots.plot_importances(model), NAMES),
        (plots.plot_effects(model, X=X).axes[0], [*NAMES, "$a$", "_b", "(missing)", "missing"]),
        (plots.plot_contributions(model, X[:1]), NAMES),
        (plots.plot_survival(model, X[:2]), ["_p$0$", "_p$1$"]),
        (plots.plot_kaplan_meier(y, np.resize(NAMES, len(y))), NAMES),
        (plots.plot_auc(y, model.predict(X), [0.1, 0.5], label="_$m$"), ["_$m$"]),
        (plots.plot_comparison(table), [*NAMES, "Difference in concordance from cost_$_$"]),
    ]:
        svg = shown(ax)
        assert [text for text in texts if f">{text}</text>" not in svg] == []


def test_an_effect_is_the_models_and_the_rug_is_the_data(fitted):
    model, X, _ = fitted
    _, given = plt.subplots()
    assert plots.plot_effect(model, NAMES[0], X.iloc[:, ::-1], ax=given) is given
    effect = model.effect(NAMES[0])
    np.testing.assert_array_equal(given.lines[0].get_xydata(), effect[:-1])
    assert given.lines[1].get_ydata()[0] == effect["effect"].iloc[-1]
    rug = [segment[0, 0] for segment in given.collections[0].get_segments()]
    np.testing.assert_array_equal(rug, np.sort(X[NAMES[0]].dropna()))


def test_a_model_of_an_array_is_drawn_by_position(fitted):
    _, X, y = fitted
    X = X[NAMES[:2]].to_numpy()
    ax = plots.plot_effect(PenalizedCox(alpha=0).fit(X, y), 1, X)
    assert ax.lines[0].get_xdata()[[0, -1]].tolist() == [X[:, 1].min(), X[:, 1].max()]


def test_a_patients_curve_is_that_of_their_stratum(fitted):
    _, X, y = fitted
    model = PenalizedCox(alpha=0).fit(X, y.assign(strata=np.resize(["a", "b"], len(y))))
    times, chances = plots.plot_survival(model, X[:1], strata="b").lines[0].get_xydata()[1:].T
    np.testing.assert_allclose(chances, model.predict_survival(X[:1], times, strata="b").iloc[0])


def test_a_model_that_learned_nothing_can_be_drawn(fitted):
    _, X, y = fitted
    model = SplineBoost(n_estimators=0).fit(X, y)
    risk = model.predict(X)
    assert "uses no feature" in shown(plots.plot_importances(model))
    assert "uses no feature" in shown(plots.plot_contributions(model, X[:1]))
    assert "only one group" in shown(plots.plot_risk_groups(y, risk, risk))
    assert "Stopped at 0" in shown(plots.plot_stopping(model))
    assert "uses no feature" in shown(plots.plot_effects(model).axes[0])


@pytest.mark.parametrize("case", [case for case in FITS["logrank"] if case["rho"] == 0])
def test_the_p_value_on_the_picture_is_rs(case):
    data = FITS["data"][case["data"]]
    y = surv(data["stop"], data["event"], strata=data["strata"] if case["stratified"] else None)
    title = plots.plot_kaplan_meier(y, data[case["group"]]).get_legend().get_title().get_text()
    assert title.endswith(f"p = {case['p_value']:.2g}")
    assert title.startswith("Stratified") == case["stratified"]


@pytest.mark.parametrize("case", [case for case in R["curves"] if not case["weighted"]])
def test_curve_band_and_numbers_at_risk_match_r(case):
    data = pd.DataFrame(FITS["data"][case["data"]])
    y = surv(data["stop"], data["event"], start=data.get("start"), id=data.get("id"))
    ax = plots.plot_kaplan_meier(y, ["all"] * len(y))
    times, curve = ax.lines[-1].get_xydata().T
    band = ax.collections[0].get_paths()[0]
    for k, time in enumerate(np.array(case["times"]) + 0.5):
        assert curve[times <= time][-1] == pytest.approx(case["survival"][k], abs=1e-9)
        edges = np.repeat([case["lower"][k], case["upper"][k]], 2) + np.array([-1, 1, -1, 1]) * 1e-7
        assert [band.contains_point((time, edge)) for edge in edges] == [False, True, True, False]
    start = y.get("start", 0)
    counts = [((start < max(t, 1e-9)) & (t <= y["time"])).sum() for t in ax.get_xticks()]
    assert [int(text.get_text()) for text in ax.texts[2:]] == counts


def test_the_cut_comes_from_the_training_scores():
    y, risk = surv(np.arange(1, 11), np.ones(10)), np.arange(10.0)
    ax = plots.plot_risk_groups(y, risk, train_risk=[0, 1.5, 2.5, 3], groups=3)
    at_zero = [text.get_text() for text in ax.texts if text.xy[0] == 0][1:]
    assert at_zero == ["Low risk", "2", "Medium risk", "1", "High risk", "7"]


def test_performance_plots_draw_their_metrics(fitted):
    model, X, y = fitted
    times, risk = [0.1, 0.3, 1.0], model.predict(X)
    curves = model.predict_survival(X, times)
    ax = plots.plot_auc(y, risk, times)
    np.testing.assert_array_equal(
        ax.lines[1].get_ydata(), metrics.time_dependent_auc(y, risk, times)
    )

    nothing, ours = plots.plot_brier(y, curves).lines
    np.testing.assert_array_equal(ours.get_ydata(), metrics.brier_score(y, curves))
    overall = [metrics.calibration_table(y, curves, t, groups=1)["observed"].item() for t in times]
    flat = np.tile(overall, (len(y), 1))
    np.testing.assert_allclose(nothing.get_ydata(), metrics.brier_score(y, flat, times))

    table = metrics.calibration_table(y, curves, 0.3)[["predicted", "observed"]]
    np.testing.assert_array_equal(
        plots.plot_calibration(y, curves, 0.3).lines[1].get_xydata(), table
    )
    level = plots.plot_schoenfeld(y, risk).lines[1].get_ydata()[0]
    assert level == pytest.approx(metrics.calibration_slope(y, risk).slope)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda m, X, y: plots.plot_effect(m, "age"), "'age'"),
        (lambda m, X, y: plots.plot_effects(m, X), "X="),
        (lambda m, X, y: plots.plot_effects(m, ax=plt.subplots(2)[1]), "2 axes for 3"),
        (lambda m, X, y: plots.plot_importances(m, top=0), "top must be"),
        (lambda m, X, y: plots.plot_contributions(m, X), "one row"),
        (lambda m, X, y: plots.plot_stopping(PenalizedCox().fit(X, y)), "boosted model"),
        (lambda m, X, y: plots.plot_stopping(SplineBoost()), "not fitted"),
        (lambda m, X, y: plots.plot_importances(SplineBoost()), "not fitted"),
        (lambda m, X, y: plots.plot_risk_groups(y, X["_hidden"][::-1], [0]), "another order"),
        (lambda m, X, y: plots.plot_kaplan_meier(y, X["_hidden"]), "risk_groups"),
    ],
)
def test_refusals(fitted, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(*fitted)
