"""Models with blocks of features, judged on new patients whose truth is known."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from cases import DEFAULT, Case, each, make_case
from lifelines import KaplanMeierFitter
from sklearn.base import clone

import survboost
from survboost import (
    NeighborImputer,
    PenalizedCox,
    Screener,
    SplineBoost,
    SurvBoost,
    TreeBoost,
    surv,
)
from survboost.datasets import load_cgd, load_dlbcl, load_dlbcl_clinical
from survboost.metrics import calibration_slope, concordance

TIMES = np.array([0.3, 0.7, 1.5])
BLOCKS = {"clinical": ["age", "site"], "lab": ["count", "flag"], "rna": ["gene"]}
FIXED = {
    "splines": SplineBoost(n_estimators=10, learning_rate=0.3),
    "trees": TreeBoost(n_estimators=10, subsample=1.0, max_features=1.0),
    "ordinary": PenalizedCox(alpha=0),
}
EVERY = DEFAULT | FIXED


def table(**blocks):
    frames = {name: pd.DataFrame(values).add_prefix(name) for name, values in blocks.items()}
    return pd.concat(frames, axis=1)


def follow(rng, risk):
    death, end = rng.exponential(np.exp(-risk)), rng.exponential(3, len(risk))
    return surv(np.minimum(death, end), death <= end)


def without(X, block, rows=slice(None)):
    X = X.copy()
    X.loc[X.index[rows], block] = np.nan
    return X


def overlapping(rng, n):
    """Stage and four genes share a cause, so each block counts for more when it stands alone."""
    shared = rng.normal(size=(n, 1))
    clinical = shared + 0.6 * rng.normal(size=(n, 2))
    rna = np.hstack([shared + rng.normal(size=(n, 4)), rng.normal(size=(n, 6))])
    risk = 0.5 * clinical[:, 0] + 0.3 * rna[:, 0] + 0.7 * rna[:, 4]
    return table(clinical=clinical, rna=rna), follow(rng, risk), risk


@cache
def on_overlapping(name, gaps):
    X, y, _ = overlapping(np.random.default_rng(0), 3000)
    if gaps:
        X = without(without(X, "rna", slice(0, 1000)), "clinical", slice(900, 1300))
    return X, y, clone(DEFAULT.get(name) or FIXED[name]).fit(X, y)


@pytest.mark.parametrize("gaps", [False, True], ids=["complete", "gaps in training"])
@pytest.mark.parametrize("name", [*DEFAULT, "ordinary"])
@pytest.mark.parametrize("lacking", ["rna", "clinical", None])
def test_a_patient_who_lacks_a_block_gets_the_best_calibrated_rest(name, lacking, gaps):
    X, y, model = on_overlapping(name, gaps)
    X_new, y_new, risk = overlapping(np.random.default_rng(1), 20_000)
    kept = [block for block in ("clinical", "rna") if block != lacking]
    best = PenalizedCox(alpha=0, blocks={}).fit(X[kept], y).predict(X_new[kept])
    X_new = without(X_new, lacking) if lacking else X_new
    score = model.predict(X_new)
    assert concordance(y_new, score) > concordance(y_new, best) - 0.01
    assert calibration_slope(y_new, score).slope == pytest.approx(1, abs=0.15)
    truth = np.exp(-np.outer(np.exp(risk), TIMES)).mean(axis=0)
    np.testing.assert_allclose(model.predict_survival(X_new, TIMES).mean(), truth, atol=0.025)


def test_a_missing_block_is_not_taken_for_an_effect_that_fades():
    assert on_overlapping("SurvBoost", True)[2].model_.changes is None


@pytest.mark.parametrize("name", DEFAULT)
def test_patients_with_different_blocks_are_on_one_level(name):
    X, _, model = on_overlapping(name, False)
    means = [model.predict(new).mean() for new in (X, without(X, "rna"), without(X, "clinical"))]
    assert np.ptp(means) < 0.05


@pytest.mark.parametrize("name", DEFAULT)
def test_a_block_may_be_left_out_but_not_misnamed_or_halved(name):
    X, _, model = on_overlapping(name, False)
    np.testing.assert_array_equal(model.predict(X[["clinical"]]), model.predict(without(X, "rna")))
    for wrong in X.rename(columns={"rna": "RNA"}), X.drop(columns=("rna", "rna4")):
        with pytest.raises(ValueError, match="lacks"):
            model.predict(wrong)
    with pytest.raises(ValueError, match="empty"):
        model.predict(X * np.nan)


@pytest.mark.parametrize("model", [PenalizedCox(), PenalizedCox(alpha=0)], ids=repr)
@pytest.mark.parametrize("sicker", [0.0, 1.0])
def test_curves_hold_when_only_recent_or_fit_patients_have_a_block(model, sicker):
    rng = np.random.default_rng(0)
    age, gene = rng.normal(size=(2, 6000))
    lacks = np.arange(6000) < 3000
    risk = 0.5 * age + gene + sicker * lacks
    death, end = rng.exponential(np.exp(-risk)), np.where(lacks, 5.0, 1.0)
    X = without(table(clinical=age, rna=gene), "rna", lacks)
    model.fit(X, surv(np.minimum(death, end), death <= end))
    times = [0.1, 0.8, 2.0, 4.0]
    truth = np.exp(-np.outer(np.exp(risk), times))
    error = model.predict_survival(X, times) - truth
    assert error.notna().all(axis=None)
    assert error[lacks].mean().abs().max() < 0.025
    assert error[~lacks].mean()[:0.8].abs().max() < 0.025
    assert error[~lacks].mean().abs().max() < 0.06  # beyond their own follow-up


def noise_genes(rng, n):
    clinical = rng.normal(size=(n, 5))
    risk = clinical @ [0.6, 0.5, -0.4, 0.3, 0.3]
    return table(clinical=clinical, rna=rng.normal(size=(n, 600))), follow(rng, risk)


@each(DEFAULT)
def test_a_block_of_noise_costs_little(model):
    rng = np.random.default_rng(0)
    X_new, y_new = noise_genes(rng, 2000)
    losses = []
    for _ in range(3):
        X, y = noise_genes(rng, 250)
        alone = clone(model).fit(X[["clinical"]], y).score(X_new[["clinical"]], y_new)
        both = clone(model).fit(X, y)
        losses.append(alone - both.score(X_new, y_new))
        assert both.block_importances_.idxmax() == "clinical"
    assert np.mean(losses) < 0.01


def test_with_no_blocks_named_a_few_strong_features_are_found():
    rng = np.random.default_rng(0)
    (X, y), (X_new, y_new) = noise_genes(rng, 400), noise_genes(rng, 2000)
    order = rng.permutation(X.shape[1])
    flat = SurvBoost().fit(X.to_numpy()[:, order], y).score(X_new.to_numpy()[:, order], y_new)
    alone = SurvBoost().fit(X["clinical"], y).score(X_new["clinical"], y_new)
    assert flat > alone - 0.03


def test_clinical_values_stand_out_from_the_crowd_whatever_their_place():
    def study(n):
        age, stage = rng.integers(35, 85, n), rng.integers(1, 5, n)
        X = np.column_stack([rng.normal(size=(n, 150)), age, rng.integers(-2, 3, (n, 150)), stage])
        return X, follow(rng, 0.02 * (age - 60) + 0.3 * (stage - 2.5))

    rng = np.random.default_rng(0)
    (X, y), (X_new, y_new) = study(200), study(3000)
    model = SurvBoost().fit(X, y)
    known = PenalizedCox(alpha=0).fit(X[:, [150, -1]], y).score(X_new[:, [150, -1]], y_new)
    assert model.blocks_["features"].to_dict() == {
        "levels": 150,
        "measurements": 150,
        "singular": 2,
    }
    assert model.score(X_new, y_new) > known - 0.015
    assert list(model.blend_.index) == ["linear", "splines", "trees"]
    assert not hasattr(SurvBoost(blocks={}, cv=2).fit(X, y), "blocks_")


def test_raw_counts_with_wild_values_do_as_well_as_their_logarithms():
    def study(n):
        factor = rng.normal(size=(n, 1))
        logs = rng.normal(size=(n, 300)) + 0.5 * factor * (np.arange(300) < 60)
        counts = np.exp(4 + 1.5 * logs).round()
        return logs, np.where(rng.random(logs.shape) < 0.004, 1e4 * counts, counts), factor[:, 0]

    rng = np.random.default_rng(0)
    (logs, counts, risk), (new_logs, new_counts, new_risk) = study(150), study(2000)
    y, y_new = follow(rng, risk), follow(rng, new_risk)
    clean = SurvBoost().fit(logs, y).score(new_logs, y_new)
    assert clean > 0.65
    assert SurvBoost().fit(counts, y).score(new_counts, y_new) > clean - 0.015


@each(DEFAULT)
def test_sparse_mutations_and_copy_numbers_fit_as_they_come(model):
    rng = np.random.default_rng(0)
    mutated, copies = rng.random((300, 80)) < 0.01, rng.integers(-2, 3, (300, 30))
    mutated[:, 0] = rng.random(300) < 0.1
    y = follow(rng, 1.5 * mutated[:, 0] + 0.5 * copies[:, 0])
    found = clone(model).fit(table(mut=mutated, cnv=copies), y).feature_importances_
    assert (found["mut"].idxmax(), found["cnv"].idxmax()) == ("mut0", "cnv0")


@pytest.mark.parametrize(
    "model",
    [SplineBoost(interactions=[("a0", "b0")]), TreeBoost(), SurvBoost()],
    ids=["named", "trees", "blend"],
)
def test_an_interaction_between_small_blocks_is_not_lost(model):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 2000, 2))
    X, y = table(a=a, b=b), follow(rng, a[:, 0] * b[:, 0])
    assert model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.62


def test_lacking_a_third_block_keeps_what_the_other_two_do_together():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 2000, 1))
    X, y = table(a=a, b=b, noise=noise), follow(rng, a[:, 0] * b[:, 0])
    model = TreeBoost(learning_rate=0.2).fit(X[:1000], y[:1000])
    assert model.score(without(X, "noise")[1000:], y[1000:]) > 0.62


def with_gaps(case):
    X = case.X.copy()
    X.loc[:14, BLOCKS["clinical"]] = np.nan
    X.loc[10:24, BLOCKS["rna"]] = np.nan
    X.loc[12] = np.nan
    return case.but(X=X)


@pytest.fixture(scope="module", params=EVERY.values(), ids=EVERY)
def fitted(request):
    """With weights, strata, late entry, an offset, and patients who lack one, two or all blocks."""
    case = with_gaps(make_case(n=160, strata=True, late=True, weighted=True))
    case = case.but(offset=np.linspace(-0.5, 0.5, 160))
    return case, case.fit(request.param, blocks=BLOCKS, ties="breslow")


def test_contributions_add_up_and_give_the_importances(fitted):
    case, model = fitted
    parts = model.explain(case.X)
    assert np.ptp(model.predict(case.X) - parts.sum(axis=1)) < 1e-9
    assert not parts.loc[:14, BLOCKS["clinical"]].any(axis=None)
    for block, columns in BLOCKS.items():
        spread = np.sqrt(np.cov(parts[columns].sum(axis=1), aweights=case.weight, ddof=0))
        assert model.block_importances_[block] == pytest.approx(spread, abs=1e-9)


def test_a_row_is_predicted_alone_as_it_is_among_others(fitted):
    case, model = fitted
    together = case.curves(model, given=1.0)
    assert together.notna().all(axis=None)
    for row in 0, 11, 12, 20, 100:
        alone = case.take([row]).curves(model, given=1.0)
        np.testing.assert_allclose(alone.iloc[0], together.iloc[row], rtol=1e-12)


def test_saving_keeps_the_submodels(fitted, tmp_path):
    case, model = fitted
    model.save(tmp_path / "model", exact=True)
    again = survboost.load(tmp_path / "model")
    pd.testing.assert_frame_equal(case.curves(again, given=1.0), case.curves(model, given=1.0))
    pd.testing.assert_series_equal(again.block_importances_, model.block_importances_)
    assert again._repr_html_() == model._repr_html_()


def test_row_order_and_workers_change_nothing(fitted):
    case, model = fitted
    other = case.take(np.random.default_rng(0).permutation(160)).fit(model, n_jobs=2)
    np.testing.assert_allclose(other.predict(case.X), model.predict(case.X), atol=1e-9)


def test_the_last_stage_is_the_prediction():
    case = with_gaps(make_case(n=160))
    model = case.fit(SplineBoost(), blocks=BLOCKS, mandatory=["flag"])
    stages = list(model.staged_predict(case.X))
    assert len(stages) == model.n_estimators_ > 0
    np.testing.assert_allclose(stages[-1], model.predict(case.X), atol=1e-9)
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(warm_start=True, n_estimators=5000).fit(case.X, case.y)


@each(FIXED)
def test_a_fixed_model_is_the_one_without_blocks_and_so_is_each_submodel(model):
    case = make_case(n=150)
    blocked, plain = case.fit(model, blocks=BLOCKS), case.fit(model)
    np.testing.assert_allclose(blocked.predict(case.X), plain.predict(case.X), atol=1e-9)
    rest = Case(case.X.drop(columns="gene"), case.y)
    lacking = case.but(X=case.X.assign(gene=np.nan))
    np.testing.assert_allclose(lacking.curves(blocked), rest.curves(rest.fit(model)), atol=1e-7)


@each(DEFAULT)
def test_start_stop_rows_with_recurrent_events(model):
    X, y = load_cgd()
    fitted = clone(model).set_params(blocks={"trial": ["treat"]}).fit(X, y)
    lacking = X.assign(treat=np.nan).head(5)
    none_yet = fitted.predict_survival(lacking, 200).to_numpy()
    assert (none_yet > np.exp(-fitted.predict_cumulative_hazard(lacking, 300).to_numpy())).all()
    assert fitted.block_importances_["trial"] > 0


def test_a_screener_keeps_the_best_of_each_block():
    rng = np.random.default_rng(0)
    clinical, rna = rng.normal(size=(200, 2)), rng.normal(size=(200, 50))
    X, y = table(clinical=clinical, rna=rna), follow(rng, 0.6 * rna[:, :6].sum(axis=1))
    model = PenalizedCox("ridge", alpha=0.1, screener=Screener("cox", k=3)).fit(X, y)
    assert [block for block, _ in model.selected_features_] == ["clinical"] * 2 + ["rna"] * 3


def test_an_imputer_fills_gaps_but_invents_no_block():
    X, y, _ = overlapping(np.random.default_rng(0), 300)
    plain, filled = (PenalizedCox(imputer=one).fit(X, y) for one in (None, NeighborImputer()))
    np.testing.assert_allclose(filled.predict(without(X, "rna")), plain.predict(without(X, "rna")))
    gap = without(X, ("clinical", "clinical0"))
    assert filled.score(gap, y) > plain.score(gap, y)


@each(DEFAULT)
def test_blocks_that_nobody_has_together_or_that_hardly_anyone_has(model):
    X, y, _ = overlapping(np.random.default_rng(0), 300)
    apart = without(without(X, "rna", slice(0, 150)), "clinical", slice(150, None))
    for gappy in apart, without(X, "rna", slice(2, None)), without(X, "rna"):
        assert clone(model).fit(gappy, y).set_params(check_scale=False).score(X, y) > 0.65


def test_with_many_blocks_a_patient_gets_a_submodel_of_blocks_that_they_have():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(6, 400, 1))
    X = table(**dict(zip("abcdef", values, strict=True)))
    model = PenalizedCox().fit(X, follow(rng, 0.5 * values.sum(axis=0)[:, 0]))
    parts = model.explain(X[["a", "b", "c"]])
    assert parts.any().tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (["age"], "must map"),
        ({"a": ["age"], "b": ["age"]}, "'age' is in two blocks"),
        ({"a": ["agee"]}, "names 'agee'"),
    ],
)
def test_wrong_blocks_are_named(blocks, message):
    with pytest.raises(ValueError, match=message):
        make_case().fit(PenalizedCox(), blocks=blocks)


def test_five_odd_records_do_not_set_the_curves_of_all_who_lack_a_block():
    """DLBCL's only patients with no clinical data are five deaths at time 0."""
    genes, y = load_dlbcl()
    X = pd.concat({"clinical": load_dlbcl_clinical(), "rna": genes.iloc[:, :200]}, axis=1)
    model = PenalizedCox("ridge").fit(X, y)
    observed = KaplanMeierFitter().fit(y["time"], y["event"]).predict(5)
    assert model.predict_survival(X[["rna"]], 5)[5].mean() == pytest.approx(observed, abs=0.05)
