"""A job's estimate of its memory, against the real peak and under a real cap."""

import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from survboost import (
    NeighborImputer,
    PenalizedCox,
    Screener,
    SplineBoost,
    SurvBoost,
    TransformationModel,
    TreeBoost,
    screen,
    surv,
)
from survboost.additive import AdditiveModel
from survboost.support import memory
from survboost.support.memory import Room, TooLargeError
from survboost.trees import RegressionTree

MB = 10**6


def study(rows, features, labels=0, genotypes=False):
    rng = np.random.default_rng(0)
    shape = rows, features
    X = rng.integers(0, 3, shape, dtype=np.int8) if genotypes else rng.normal(size=shape)
    death, censoring = rng.exponential(np.exp(-1.0 * X[:, 0])), rng.exponential(2, rows)
    if labels:
        X = pd.DataFrame(X).add_prefix("x")
        X["site"] = pd.Categorical(rng.permutation(rows) % labels)
    return X, surv(np.minimum(death, censoring), death <= censoring)


def on_time(model):
    return lambda X, y: model.fit(X, y["time"])


JOBS = {
    "splines, wide": (SplineBoost().fit, (100, 1500)),
    "splines, tall": (SplineBoost(stopping="holdout").fit, (50_000, 3)),
    "surfaces": (SplineBoost(n_estimators=3, interactions=15).fit, (15_000, 8)),
    "search for pairs": (SplineBoost(n_estimators=1, interactions=1).fit, (4000, 80)),
    "imputer": (SplineBoost(imputer=NeighborImputer()).fit, (1500, 250)),
    "sizes": (SplineBoost(screener=Screener("cox", [400, 800])).fit, (200, 1500)),
    "mandatory": (SplineBoost(n_estimators=1, mandatory="site").fit, (5000, 2, 100)),
    "trees, wide": (TreeBoost().fit, (200, 1200)),
    "trees, wide enough to share": (TreeBoost().fit, (200, 4000)),
    "trees, genotypes": (TreeBoost().fit, (200, 5000, 0, True)),
    "lasso, wide": (PenalizedCox().fit, (150, 6000)),
    "lasso, labels": (PenalizedCox(cv=2).fit, (4000, 2, 200)),
    "ridge": (PenalizedCox("ridge", alpha=0.1).fit, (500, 2000)),
    "ordinary Cox": (PenalizedCox(alpha=0).fit, (10_000, 50)),
    "path": (PenalizedCox().path, (15_000, 40)),
    "odds, tall": (TransformationModel().fit, (30_000, 3)),
    "ordinary Weibull": (TransformationModel("weibull", alpha=0).fit, (60_000, 3)),
    "log-normal trees": (TreeBoost(loss="aft").fit, (20_000, 3)),
    "probit splines": (SplineBoost(loss="probit").fit, (20_000, 3)),
    "blend, wide": (SurvBoost(cv=2).fit, (60, 1500)),
    "blend, tall": (SurvBoost(cv=2).fit, (25_000, 3)),
    "screen, tall": (screen, (50_000, 5)),
    "screen, labels": (Screener("cox").fit, (5000, 2, 200)),
    "screen, narrow kernel": (Screener("hsic", bandwidth=0.2).fit, (5000, 2)),
    "neighbours": (NeighborImputer().fit, (20_000, 40)),
    "many neighbours": (NeighborImputer(50).fit, (100, 700)),
    "one tree": (on_time(RegressionTree(cv=2)), (4000, 150)),
    "additive": (on_time(AdditiveModel()), (12_000, 3)),
}


def refusal(job, data, monkeypatch):
    """The message of a machine that has no room at all."""
    with monkeypatch.context() as patch:
        patch.setattr(memory, "available_memory", lambda: Room(0, "is left"))
        with pytest.raises(TooLargeError) as error:
            job(*data)
    return str(error.value)


def estimate(job, data, monkeypatch):
    return MB * int(re.search(r"needs about (\d+) MB", refusal(job, data, monkeypatch))[1])


def peak(work):
    """The most bytes held at once. Those of numpy and of numba's kernels are traced alike."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", JOBS)
def test_the_estimate_is_within_a_factor_of_two(name, monkeypatch):
    job, shape = JOBS[name]
    monkeypatch.setattr("survboost.boosting.stopping.MOST_STEPS", 15)
    job(*study(100, 3, *(min(part, 4) for part in shape[2:])))  # so that the compiler does not
    data = study(*shape)
    assert 0.5 < estimate(job, data, monkeypatch) / peak(lambda: job(*data)) < 2


@pytest.mark.parametrize("model", [SplineBoost, TreeBoost, PenalizedCox, SurvBoost])
def test_the_refusal_comes_before_the_matrix_is_built(model, monkeypatch):
    X, y = study(2000, 3000, genotypes=True)
    assert peak(lambda: refusal(model().fit, (X, y), monkeypatch)) < 8 * X.size / 2


def test_each_worker_counts(monkeypatch):
    data = study(4000, 2, 200)
    one, two, many = (estimate(PenalizedCox(n_jobs=k).fit, data, monkeypatch) for k in (1, 2, 50))
    assert 1.7 < two / one < 2
    assert many == estimate(PenalizedCox(n_jobs=5).fit, data, monkeypatch)  # one for each fold


def test_a_table_too_large_to_predict_for_at_once(monkeypatch):
    model = SplineBoost(n_estimators=1).fit(*study(50, 500))
    assert "fewer rows at once" in refusal(model.predict, study(5000, 500)[:1], monkeypatch)


CAPPED = """
import resource
from survboost import PenalizedCox, Screener, SplineBoost
from survboost.support.memory import TooLargeError
from test_memory_estimates import study

wide, (labelled, y) = study(60, 40_000), study(6000, 2, 1000)
merged = labelled.assign(site=(labelled["site"].astype(int) % 20).astype("category"))
jobs = [
    (SplineBoost(learning_rate=0.5), wide),
    (SplineBoost(learning_rate=0.5, screener=Screener()), wide),
    (PenalizedCox(), (labelled, y)),
    (PenalizedCox(), (merged, y)),
]
for model, _ in jobs:  # compiles
    model.fit(*study(400, 600))
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 150 * 10**6,) * 2)
for model, data in jobs:
    try:
        print(model.fit(*data).feature_importances_.idxmax())
    except TooLargeError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_under_a_real_cap_the_remedy_works():
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{CAPPED}"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    wide, screened, labelled, merged = run.stdout.splitlines()
    assert "ulimit -v" in wide and wide.endswith("Keep fewer features with screener=.")
    assert "ulimit -v" in labelled and labelled.endswith("Merge rare labels.")
    assert screened == merged == "x0"
