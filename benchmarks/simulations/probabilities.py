"""Bias of predicted survival, and calibration slopes, on new patients whose truth is known.

python benchmarks/simulations/probabilities.py [RUNS]
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from survboost import PenalizedCox, SplineBoost, SurvBoost, TreeBoost, surv
from survboost.metrics import calibration_slope

RESULTS = Path(__file__).parent.parent / "results" / "simulations_probabilities.csv"
NEW_PATIENTS = 2000
SHAPE = 1.5  # of the Weibull baseline
SURVIVING = {"early": 0.75, "middle": 0.5, "late": 0.25}  # the times that are judged
SELF_TUNED = {
    "SplineBoost": SplineBoost(verbose=False),
    "TreeBoost": TreeBoost(verbose=False),
    "lasso": PenalizedCox(),
    "ridge": PenalizedCox("ridge"),
    "SurvBoost": SurvBoost(verbose=False),
}
BOOSTED = {name: model for name, model in SELF_TUNED.items() if name.endswith("Boost")}
OTHER_RULES = {
    "SplineBoost, plateau": SplineBoost(stopping="plateau", verbose=False),
    "TreeBoost, holdout": TreeBoost(stopping="holdout", verbose=False),
    "TreeBoost, oob": TreeBoost(stopping="oob", verbose=False),
}
FIXED = {
    "100 spline steps": SplineBoost(n_estimators=100, verbose=False),
    "100 trees": TreeBoost(n_estimators=100, verbose=False),
    "ridge, alpha 1": PenalizedCox("ridge", alpha=1.0),
}


class Design(NamedTuple):
    rows: int
    features: int
    models: dict
    visits: float = 0.0  # times are rounded up to multiples of this, which ties them
    correlation: float = 0.0  # of neighbouring features


DESIGNS = {
    "200 × 200": Design(200, 200, SELF_TUNED | OTHER_RULES | FIXED),
    "200 × 300, correlated, tied": Design(200, 300, SELF_TUNED, visits=0.25, correlation=0.6),
    "1,500 × 10": Design(1500, 10, SELF_TUNED | FIXED),
    "1,500 × 10, tied": Design(1500, 10, SELF_TUNED, visits=0.25),
    "200 × 2,000": Design(200, 2000, BOOSTED),  # the folds share their knots and bins
    "15,000 × 10": Design(15_000, 10, BOOSTED),  # one held-out fifth stands in for the folds
}


def draw(rng, design, n):
    """Features, outcome, log hazard ratio and time of death. Censoring depends on a feature."""
    X = rng.normal(size=(n, design.features))
    for j in range(1, design.features):
        X[:, j] = design.correlation * X[:, j - 1] + np.sqrt(1 - design.correlation**2) * X[:, j]
    risk = 0.8 * X[:, 0] - 0.6 * X[:, 3] + 0.5 * np.sin(2 * X[:, 6]) + 0.5 * np.tanh(2 * X[:, 9])
    death = (rng.exponential(size=n) * np.exp(-risk)) ** (1 / SHAPE)
    end = rng.exponential(3 * np.exp(0.2 * X[:, 0]))
    if design.visits:
        death, end = (design.visits * np.ceil(time / design.visits) for time in (death, end))
    return X, surv(np.minimum(death, end), death <= end), risk, death


def one_run(rng, design):
    X, y, _, death = draw(rng, design, design.rows)
    X_new, y_new, risk, _ = draw(rng, design, NEW_PATIENTS)
    grid = np.arange(1, 400) * (design.visits or 0.02)
    truth = np.exp(-np.outer(np.exp(risk), grid**SHAPE)).mean(axis=0)
    at = [np.abs(truth - share).argmin() for share in SURVIVING.values()]
    # How far this sample's own deaths stray from the truth. It has mean zero, and every model
    # follows it, so taking it off leaves the mean bias as it is, and much less noisy.
    sampling_error = (death[:, None] > grid[at] * (1 + 1e-9)).mean(axis=0) - truth[at]
    for name, model in design.models.items():
        fitted = clone(model).fit(X, y)
        bias = fitted.predict_survival(X_new, grid[at], extend=True).mean().to_numpy() - truth[at]
        score = fitted.predict(X_new)
        slope = calibration_slope(y_new, score).slope if np.ptp(score) else np.nan
        yield name, *(bias - sampling_error), slope


def main(runs=30):
    rows = []
    for number, (label, design) in enumerate(DESIGNS.items()):
        rng = np.random.default_rng([2026, number])
        trials = [row for _ in range(int(runs)) for row in one_run(rng, design)]
        table = pd.DataFrame(trials, columns=["model", *SURVIVING, "slope"])
        means = table.groupby("model", sort=False).mean()
        print("Standard errors", table.groupby("model", sort=False).sem().round(3), sep="\n")
        print(label, means.round(3), sep="\n", flush=True)
        for model, mean in means.iterrows():
            limits = [(None, None)] * 4 if model in FIXED else [(-0.02, 0.02)] * 3 + [(0.85, 1.15)]
            checks = [*(f"bias, {time}" for time in SURVIVING), "calibration slope"]
            for check, value, (low, high) in zip(checks, mean, limits, strict=True):
                rows.append((f"{model}: {check}", label, runs, round(value, 4), low, high))
    columns = ["check", "design", "runs", "measured", "low", "high"]
    pd.DataFrame(rows, columns=columns).to_csv(RESULTS, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
