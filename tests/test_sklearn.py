"""scikit-learn's habits, for every model."""

import numpy as np
import pandas as pd
import pytest
from cases import DEFAULT, each, make_case
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv import metrics as sksurv

from survboost import NeighborImputer, Screener, metrics, to_sksurv
from survboost.model_selection import SurvivalKFold

CASE = make_case(n=150)
X, Y = CASE.X, CASE.y
every_model = each({name: clone(model).set_params(cv=2) for name, model in DEFAULT.items()})


@every_model
def test_clone_forgets_the_fit_and_fit_keeps_the_parameters(model):
    fitted = CASE.fit(model, mandatory=["age"], screener=Screener("cox", 2))
    twin = clone(fitted)
    assert repr(twin) == repr(fitted) and twin.get_params()["screener__k"] == 2
    assert not hasattr(fitted.screener, "scores_") and list(fitted.feature_names_in_) == list(X)
    assert "Not fitted" in twin._repr_html_() and "gene" in fitted._repr_html_()
    with pytest.raises(NotFittedError):
        twin.predict(X)


@every_model
def test_a_pipeline_with_set_output_keeps_names_and_labels(model):
    scale = make_column_transformer(
        (StandardScaler(), ["age"]), remainder="passthrough", verbose_feature_names_out=False
    )
    steps = scale, NeighborImputer(), Screener("cox", 3), clone(model)
    pipeline = make_pipeline(*steps).set_output(transform="pandas").fit(X, Y)
    assert list(pipeline[-1].feature_names_in_) == ["gene", "flag", "site"]
    np.testing.assert_allclose(
        pipeline.predict(X), CASE.but(X=X[["gene", "flag", "site"]]).fit(model).predict(X)
    )


@every_model
def test_cross_validate_in_processes_gives_the_serial_scores(model):
    y, folds = Y.assign(strata=X["flag"]), SurvivalKFold(2)
    scoring = {
        "c": metrics.survival_scorer("concordance"),
        "brier": metrics.survival_scorer("brier", horizon=1),
    }
    found = cross_validate(model, X, y, cv=folds, scoring=scoring, n_jobs=2, error_score="raise")
    fits = [
        (clone(model).fit(X.iloc[train], y.iloc[train]), test) for train, test in folds.split(X, y)
    ]
    np.testing.assert_allclose(
        found["test_c"], [m.score(X.iloc[test], y.iloc[test]) for m, test in fits]
    )
    assert ((found["test_brier"] > -0.25) & (found["test_brier"] < 0)).all()


@every_model
def test_grid_search_reaches_the_screener(model):
    screened = clone(model).set_params(screener=Screener("variance"))
    search = GridSearchCV(
        screened, {"screener__k": [1, 5]}, cv=SurvivalKFold(2), error_score="raise"
    )
    assert search.fit(X, Y).best_params_ == {"screener__k": 5}  # the most variable column is noise


@every_model
def test_permutation_importance_finds_the_strongest_feature(model):
    found = permutation_importance(CASE.fit(model), X, Y, n_repeats=2, random_state=0)
    assert pd.Series(found.importances_mean, X.columns).idxmax() == "gene"


@every_model
def test_scikit_survivals_scorers(model):
    records, times = to_sksurv(Y), np.array([0.5, 1.0, 2.0])
    fitted = CASE.fit(model)
    risk, survival = fitted.predict(X), fitted.predict_survival(X, times)
    for wrap, options, expected in [
        (
            sksurv.as_concordance_index_ipcw_scorer,
            {"tau": 2.0},
            metrics.uno_concordance(Y, risk, 2.0),
        ),
        (
            sksurv.as_integrated_brier_score_scorer,
            {"times": times},
            -metrics.integrated_brier_score(Y, survival),
        ),
        (
            sksurv.as_cumulative_dynamic_auc_scorer,
            {"times": 1.0},
            metrics.time_dependent_auc(Y, risk, 1.0).item(),
        ),
    ]:
        assert wrap(clone(model), **options).fit(X, records).score(X, records) == pytest.approx(
            expected
        )
