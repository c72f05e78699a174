"""The boosting loop, compiled and in Python, grows the same trees."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from survboost import surv
from survboost.boosting.loop import Run
from survboost.data.cohort import read_cohort
from survboost.likelihood.cox import Cox
from survboost.likelihood.fine_gray import FineGray
from survboost.model.preparation import Plan
from survboost.trees.recipe import tree_recipe

N = 200


def case(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N, 4)), columns=list("abcd"))
    time = np.ceil(10 * rng.exponential(np.exp(-X["a"] - X["b"] * X["c"])))
    X = X.mask(rng.random(X.shape) < 0.1).assign(site=rng.choice(list("pqrstu"), N))
    status, weight = rng.choice(3, N, p=[0.2, 0.6, 0.2]), rng.uniform(0.5, 2, N)
    if kind == "competing":
        y = surv(time, status, causes=[1, 2], censored_value=0)
        return read_cohort(X, y, weight, causes=True).for_cause(0), FineGray()
    late = {"start": time * rng.uniform(0, 0.5, N), "strata": rng.integers(0, 2, N), "id": range(N)}
    return read_cohort(X, surv(time, status > 0, **(late if kind == "late" else {})), weight), Cox()


OPTIONS = {
    "bags": {"subsample": 0.6, "max_features": 3, "min_samples_leaf": 5},
    "random cuts": {"subsample": 1.0, "random_cuts": True, "min_samples_leaf": 5},
    "no chance": {"subsample": 1.0, "min_samples_leaf": 5},
    "no split": {"subsample": 1.0, "min_samples_leaf": 10 * N},
}


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("kind", ["plain", "late", "competing"])
def test_both_ways_agree_however_the_steps_are_grouped(kind, options):
    cohort, family = case(kind)
    plan = Plan(family)
    fold = plan.fold(cohort, plan.splits(cohort)[0])
    recipe = tree_recipe(family, 0.1, leaf_prior=2, seed=3, max_splits=5, **OPTIONS[options])
    compiled = Run(recipe, fold, fold.ranking)
    in_python = Run(replace(recipe, compiled=lambda _: None), fold, fold.ranking)
    assert recipe.compiled(compiled) is not None
    for count in 1, 7, 4:
        compiled.step(count)
    in_python.step(12)
    assert (compiled.train[-1] > compiled.train[0]) == (options != "no split")
    assert compiled.train == in_python.train and compiled.held == in_python.held
    assert np.array_equal(compiled.score, in_python.score)
    for ours, theirs in zip(compiled.stages, in_python.stages, strict=True):
        np.testing.assert_equal([vars(tree) for tree in ours], [vars(tree) for tree in theirs])
