"""The jobs that speed.py times, each in a process and a working directory of its own.

A job takes X, y and its options, does whatever should not be timed, and returns two functions:
the work, and one that turns the work's result into an array by which its quality is judged.
The directory holds job.json on the way in, and measured.json and answer.npy on the way out.
"""

import json
import subprocess
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import survboost
from survboost.additive import AdditiveModel
from survboost.datasets import load_dlbcl
from survboost.likelihood import CoxLikelihood
from survboost.metrics import concordance
from survboost.trees import RegressionTree


def followed(risk, mean_censoring_time, rng):
    """Exponential times of event and of censoring."""
    event_time = rng.exponential(np.exp(-risk))
    censoring_time = rng.exponential(mean_censoring_time, len(risk))
    return survboost.surv(np.minimum(event_time, censoring_time), event_time <= censoring_time)


def simulated(n, p, seed=0):
    """Normal features, four of which act: a line, a wave and a product. A third is censored."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    risk = 0.7 * X[:, 0] + np.sin(2 * X[:, 1]) + 0.5 * X[:, 2] * X[:, 3]
    return X, followed(risk, 2.5, rng)


def tall(n, p, seed=0):
    """Normal features, five of which act: a parabola, a wave, a line and a product."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    risk = 0.5 * X[:, 0] ** 2 + np.sin(1.5 * X[:, 1]) + 0.5 * X[:, 2] + 0.5 * X[:, 3] * X[:, 4]
    return X, followed(risk, 2, rng)


def registry(n, p, seed=0):
    """Correlated features, a third of them 0 or 1, with many weak effects. Most are censored."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(0.7) * rng.standard_normal((n, p)) + np.sqrt(0.3) * rng.standard_normal((n, 1))
    X[:, 2 * p // 3 :] = X[:, 2 * p // 3 :] > 0.5
    lines = 0.12 * X[:, :12] @ np.resize([1, -1, 1], 12) + 0.3 * X[:, -2]
    shapes = 0.5 * (X[:, 12] > 1) + 0.4 * X[:, 13] * X[:, -1] + 0.3 * np.abs(X[:, 14])
    return X, followed(lines + shapes, 0.25, rng)


def hdfail(n, p, seed=0):
    """Failures of 52,422 hard drives, from SurvSet. Seed 1 gives the quarter that is held back."""
    from SurvSet.data import SurvLoader

    drives = SurvLoader().load_dataset("hdfail")["df"].sample(frac=1, random_state=0)
    X = pd.get_dummies(drives.drop(columns=["pid", "time", "event"])).to_numpy(float)
    held_back = np.arange(len(drives)) % 4 == 0
    rows = np.flatnonzero(held_back if seed else ~held_back)[:n]
    return X[rows, :p], survboost.surv(*drives[["time", "event"]].to_numpy()[rows].T)


def competing(n, p):
    """The same patients, of whom about a third first have an event of another cause."""
    X, y = simulated(n, p)
    other_time = np.random.default_rng(2).exponential(1.5 * np.exp(-0.5 * X[:, 1]))
    status = np.where(other_time < y["time"], 2, y["event"])
    time = np.minimum(other_time, y["time"])
    return X, survboost.surv(time, status, causes=[1, 2], censored_value=0)


def visits(n, p):
    """The same patients, whose events are placed only between visits."""
    X, y = simulated(n, p)
    before, after = np.random.default_rng(2).uniform(0.05, 0.5, (2, n))
    lower = np.where(y["event"], np.maximum(y["time"] - before, 0), y["time"])
    return X, survboost.surv_interval(lower, np.where(y["event"], y["time"] + after, np.inf))


def dlbcl(n, p):
    """The first patients and genes, standardized. Times are moved off 0, which glmnet refuses."""
    X, y = load_dlbcl()
    X, y = X.to_numpy(float)[:n, :p], y[:n]
    return (X - X.mean(axis=0)) / X.std(axis=0), survboost.surv(y["time"] + 1, y["event"])


def genotypes(n, p):
    """Counts of 0, 1 or 2 as int8, in a memory map under the working directory."""
    rng, name = np.random.default_rng(0), f"genotypes_{p}.npy"
    X = np.lib.format.open_memmap(name, "w+", np.int8, (n, p))
    for row in X:
        row[:] = rng.integers(0, 3, p, dtype=np.int8)
    X.flush()
    y = survboost.surv(rng.exponential(np.exp(-0.5 * X[:, 0])), rng.random(n) < 0.7)
    return np.load(name, mmap_mode="r"), y


SOURCES = simulated, tall, registry, hdfail, competing, visits, dlbcl, genotypes
DATA = {make.__name__: make for make in SOURCES}


def rows_to_judge(X, y, fresh):
    """The training rows, or up to 20,000 others from the source that `fresh` names."""
    return DATA[fresh](20_000, X.shape[1], seed=1) if fresh else (X, y)


def penalties(X, y, smallest):
    """100 lasso penalties, from the one that keeps no feature down to `smallest` times that."""
    gradient = CoxLikelihood(y, ties="breslow").gradient(np.zeros(len(X)))
    return np.abs(gradient @ X).max() / len(X) * np.geomspace(1, smallest, 100)


def scaled_outcome(y):
    pair = y[["time", "event"]].to_numpy(float)
    return (pair - pair.mean(axis=0)) / pair.std(axis=0, ddof=1)


def fit(X, y, model, fresh=None, **options):
    estimator = getattr(survboost, model)(**options)
    if "verbose" in estimator.get_params():
        estimator.set_params(verbose=False)
    return lambda: estimator.fit(X, y), lambda m: m.predict(rows_to_judge(X, y, fresh)[0])


def regress(X, y, model):
    estimator = {"AdditiveModel": AdditiveModel, "RegressionTree": RegressionTree}[model]()
    response = np.log(y["time"].to_numpy())
    return lambda: estimator.fit(X, response), lambda m: m.predict(X)


def screen(X, y, **options):
    return lambda: survboost.screen(X, y, **options), np.asarray


def lasso(X, y, smallest, tol):
    model = survboost.PenalizedCox(ties="breslow", standardize=False, tol=tol)
    alphas = penalties(X, y, smallest)
    return lambda: model.path(X, y, alphas), np.asarray


def fine_gray(X, y):
    model = survboost.CompetingRisks(survboost.PenalizedCox(alpha=0), method="fine_gray")
    return lambda: model.fit(X, y).summary(), lambda table: table["coef"].to_numpy()


def harrell(X, y):
    risk = X[:, 0].copy()
    return lambda: concordance(y, risk), np.atleast_1d


def xgboost_trees(X, y):
    import xgboost

    label = np.where(y["event"], y["time"], -y["time"])
    settings = {"objective": "survival:cox", "tree_method": "hist", "max_depth": 3, "eta": 0.1}

    def work():
        data = xgboost.QuantileDMatrix(X, label, nthread=1)
        return xgboost.train({**settings, "nthread": 1}, data, 100)

    return work, lambda m: m.inplace_predict(
        rows_to_judge(X, y, "simulated")[0], predict_type="margin"
    )


def xgboost_stopped(X, y, fresh):
    """Depth 4 at a rate of 0.1, until a held-out fifth has gained nothing for 30 trees."""
    import xgboost

    label = np.where(y["event"], 1, -1) * (y["time"].to_numpy() + 1e-9)  # 0 would have no sign
    held = np.random.default_rng(0).permutation(len(X)) < len(X) / 5
    settings = {"objective": "survival:cox", "tree_method": "hist", "max_depth": 4, "eta": 0.1}

    def work():
        train = xgboost.QuantileDMatrix(X[~held], label[~held], nthread=1)
        test = xgboost.QuantileDMatrix(X[held], label[held], ref=train, nthread=1)
        watch = {"evals": [(test, "held")], "early_stopping_rounds": 30, "verbose_eval": False}
        model = xgboost.train({**settings, "nthread": 1}, train, 5000, **watch)
        return model[: model.best_iteration + 1]

    return work, lambda m: m.inplace_predict(rows_to_judge(X, y, fresh)[0], predict_type="margin")


def xgboost_aft(X, y, scale):
    import xgboost

    upper = np.where(y["event"], y["time"], np.inf)
    settings = {"objective": "survival:aft", "tree_method": "hist", "max_depth": 3, "eta": 0.1}
    settings |= {"aft_loss_distribution": "normal", "aft_loss_distribution_scale": scale}

    def work():
        data = xgboost.QuantileDMatrix(
            X, label_lower_bound=y["time"], label_upper_bound=upper, nthread=1
        )
        return xgboost.train({**settings, "nthread": 1}, data, 100)

    return (
        work,
        lambda m: -m.inplace_predict(rows_to_judge(X, y, "simulated")[0], predict_type="margin"),
    )


def sksurv_trees(X, y):
    from sksurv.ensemble import GradientBoostingSurvivalAnalysis

    model, records = GradientBoostingSurvivalAnalysis(random_state=0), survboost.to_sksurv(y)
    return lambda: model.fit(X, records), lambda m: m.predict(rows_to_judge(X, y, "simulated")[0])


def sksurv_lasso(X, y, smallest):
    from sksurv.linear_model import CoxnetSurvivalAnalysis

    model = CoxnetSurvivalAnalysis(l1_ratio=1.0, alphas=penalties(X, y, smallest))
    records = survboost.to_sksurv(y)
    return lambda: model.fit(X, records), lambda m: m.coef_.T


def dense_hsic(X, y):
    def work():
        pair, Z = scaled_outcome(y), (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
        L = np.exp(-((pair[:, None] - pair) ** 2).sum(axis=2) / 8)
        L = L - L.mean(axis=0) - L.mean(axis=1)[:, None] + L.mean()
        traces = [np.vdot(np.exp((z[:, None] - z) ** 2 / -8), L) for z in Z.T.copy()]
        return np.array(traces) / (len(X) - 1) ** 2

    return work, np.asarray


def dcor_by_gene(X, y):
    from dcor import distance_correlation

    pair = scaled_outcome(y)
    return lambda: [distance_correlation(x[:, None], pair) for x in X.T], np.asarray


def lifelines_harrell(X, y):
    from lifelines.utils import concordance_index

    return lambda: concordance_index(y["time"], -X[:, 0], y["event"]), np.atleast_1d


def memory_mb(line):
    """What this process holds, or the most that it has. ru_maxrss would count its parent's too."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[line].split()[0]) * 1024 / 1e6


def in_python(task, data, options, traced, fewest):
    """Warm up on a small table. Then take the best of five runs, or of those begun within 3 s.

    Two sizes that are compared get at least three runs each, since only a first run has to wait
    for the system to find it memory.
    """
    job, (source, n, p) = globals()[task], data
    job(*DATA[source](min(n, 500), min(p, 30)), **options)[0]()
    work, answer = job(*DATA[source](n, p), **options)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
    before, seconds, processor = memory_mb("VmRSS"), [], []
    while len(seconds) < fewest or (len(seconds) < 5 and sum(seconds) < 3):
        start, used = time.perf_counter(), time.process_time()
        result = work()
        seconds.append(time.perf_counter() - start)
        processor.append(time.process_time() - used)
    peak = memory_mb("VmHWM")
    measured = {"wall": min(seconds), "seconds": min(processor), "peak_mb": peak}
    measured["extra_mb"] = peak - before
    np.save("answer.npy", answer(result))
    if traced:  # tracing slows the work, so it gets a run of its own
        tracemalloc.start()
        work()
        measured["allocated_mb"] = tracemalloc.get_traced_memory()[1] / 1e6
    return measured


def in_r(task, data, options):
    """Hand the same numbers to speed_peers.R, which times itself."""
    X, y = DATA[data[0]](*data[1:])
    status = y["cause"].cat.codes + 1 if "cause" in y else y["event"]
    np.column_stack([y["time"], status, X]).T.tofile("train.bin")
    rows_to_judge(X, y, options.get("fresh"))[0].T.tofile("judged.bin")
    if task == "glmnet":
        penalties(X, y, options["smallest"]).tofile("penalties.bin")
    script = Path(__file__).with_name("speed_peers.R")
    subprocess.run(["Rscript", script, task, str(X.shape[1])], check=True)
    answer = np.fromfile("answer.bin")
    np.save("answer.npy", answer.reshape(-1, X.shape[1]) if task == "glmnet" else answer)
    return pd.read_csv("measured.csv").iloc[0].to_dict()


if __name__ == "__main__":
    task, data, options, traced, fewest = json.loads(Path("job.json").read_text())
    in_process = task in globals()
    found = (
        in_python(task, data, options, traced, fewest) if in_process else in_r(task, data, options)
    )
    Path("measured.json").write_text(json.dumps(found))
