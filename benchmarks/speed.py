"""Time survboost beside its peers, and write the tables of the speed page.

    python benchmarks/speed.py                    # every row
    python benchmarks/speed.py growth hsic        # a table, and a row of another
    python benchmarks/speed.py --list

Each row replaces its namesake in results/speed_TABLE.csv. A row whose peer is not installed is
skipped: Python peers come with the bench extra, and R's need Rscript on the PATH. Memory is read
from /proc, so this runs on Linux.
"""

import argparse
import os
import platform
import time
from functools import cache, partial
from pathlib import Path

import pandas as pd
from speed_rows import (
    HERE,
    against,
    against_cox,
    against_extrapolated_mboost,
    against_release,
    against_xgboost,
    agreement,
    extra_memory,
    first_use,
    fresh_concordance,
    fresh_likelihood,
    growth,
    job,
    large,
    model,
    optimality,
    threads,
    training_gain,
    version,
)

import survboost

DLBCL = ("dlbcl", 240, 7399)
FINE_GRAY = "Fine-Gray, unpenalized, with standard errors"
SPLINES = model("SplineBoost", n_estimators=1000)
TREES = model(
    "TreeBoost", n_estimators=100, max_splits=7, learning_rate=0.1, subsample=1.0,
    max_features=1.0, fresh="simulated",
)  # fmt: skip


def trees(n, package, theirs, target=None):
    title, data = "TreeBoost, 100 trees of 7 splits", ("simulated", n, 20)
    return partial(against, title, data, TREES, package, theirs, fresh_concordance, target)


def screening(method, package, task):
    ours = job("screen", method=method)
    return partial(against, f'screen, "{method}"', DLBCL, ours, package, job(task), agreement, 20)


def lasso(smallest, package, task):
    title = f"Lasso path, down to {smallest} of the largest penalty"
    ours, theirs = job("lasso", smallest=smallest, tol=1e-4), job(task, smallest=smallest)
    return partial(against, title, DLBCL, ours, package, theirs, optimality, 1)


PEERS = {
    "splines_500": partial(
        against, "SplineBoost, 1,000 steps", ("dlbcl", 240, 500), SPLINES, "mboost",
        job("mboost"), training_gain, 400,
    ),
    "splines_all": partial(against_extrapolated_mboost, SPLINES, DLBCL),
    "blend_release": partial(against_release, "SurvBoost", model("SurvBoost"), DLBCL, "10c9a99", 3),
    "trees_100k": trees(100_000, "xgboost-cpu", job("xgboost_trees"), 1.25),
    "trees_1m": trees(1_000_000, "xgboost-cpu", job("xgboost_trees"), 1.25),
    "trees_aft": partial(
        against, 'TreeBoost, loss="aft", 100 trees of 7 splits', ("simulated", 100_000, 20),
        TREES.but(loss="aft"), "xgboost-cpu", job("xgboost_aft", scale=1.4), fresh_likelihood, 1,
    ),
    "trees_sksurv": trees(3000, "scikit-survival", job("sksurv_trees"), 100),
    "trees_gbm": trees(3000, "gbm", job("gbm", fresh="simulated")),
    "hsic": screening("hsic", "numpy", "dense_hsic"),
    "dc": screening("dc", "dcor", "dcor_by_gene"),
    "lasso_glmnet": lasso(0.1, "glmnet", "glmnet"),
    "lasso_sksurv": lasso(0.1, "scikit-survival", "sksurv_lasso"),
    "long_lasso_glmnet": lasso(0.01, "glmnet", "glmnet"),
    "long_lasso_sksurv": lasso(0.01, "scikit-survival", "sksurv_lasso"),
    "concordance": partial(
        against, "Harrell's C", ("simulated", 1_000_000, 4), job("harrell"), "lifelines",
        job("lifelines_harrell"), agreement, 20,
    ),
    "fine_gray": partial(
        against, FINE_GRAY, ("competing", 10_000, 10), job("fine_gray"), "cmprsk", job("cmprsk"),
        agreement, 100,
    ),
}  # fmt: skip

# The most that each may take on the first design, as a multiple of XGBoost's time.
LIMITS = {"TreeBoost": 1, "SplineBoost": 2, "SurvBoost": 3}
TALL = ("tall", 50_000, 50)
DEFAULTS = {
    f"{name}_{data[0]}": partial(
        against_xgboost, name, model(name), data, limit if data == TALL else None
    )
    for data in (TALL, ("registry", 50_000, 30), ("hdfail", 39_316, 41))
    for name, limit in LIMITS.items()
}
AS_IF_SMALL = {"TreeBoost": {"max_splits": 4}, "SplineBoost": {}}
for name, options in AS_IF_SMALL.items():
    thorough = model(name, stopping="cv", learning_rate=0.05, **options)
    DEFAULTS[f"{name}_thorough"] = partial(
        against_xgboost, f"{name}, five folds at 0.05", thorough, TALL
    )

MEMORY = {
    f"{name}_{form}": partial(extra_memory, name, data, limit)
    for form, data, limits in [
        ("wide", ("tall", 200, 20_000), (8, 8, 12)),
        ("long", ("tall", 300_000, 20), (6, 6, 6)),
    ]
    for name, limit in zip(LIMITS, limits, strict=True)
}

# A title and a job, with the rows and features from which each of the two grows.
GROWING = {
    "splines": ("SplineBoost, 100 steps", SPLINES.but(n_estimators=100), (10_000, 20), (500, 1000)),
    "trees": ("TreeBoost, 100 trees", model("TreeBoost", n_estimators=100),
              (10_000, 20), (500, 1000)),
    "lasso": ("PenalizedCox, lasso", model("PenalizedCox"), (3000, 20), (300, 1000)),
    "ridge": ("PenalizedCox, ridge", model("PenalizedCox", penalty="ridge"),
              (3000, 20), (200, 1000)),
    "blend": ("SurvBoost", model("SurvBoost"), (1500, 10), (150, 300)),
    "screen": ("screen", job("screen"), (10_000, 100), (500, 2000)),
    "additive": ("AdditiveModel", job("regress", model="AdditiveModel"), (5000, 5), (5000, 5)),
    "cart": ("RegressionTree", job("regress", model="RegressionTree"), (5000, 10), (2000, 20)),
}  # fmt: skip
GROWTH = {
    f"{name}_{more}": partial(growth, title, work, *size, more)
    for name, (title, work, *sizes) in GROWING.items()
    for more, size in zip(("rows", "features"), sizes, strict=True)
}
GROWTH["splines_million"] = partial(
    growth, "SplineBoost, 20 steps", SPLINES.but(n_estimators=20), 100_000, 20, "rows"
)
GROWTH["fine_gray_rows"] = partial(
    growth, FINE_GRAY, job("fine_gray"), 10_000, 10, "rows", "competing"
)

for loss, source in ("aft", "simulated"), ("odds", "simulated"), ("cox", "visits"):
    for name in "splines", "trees":
        title, work, size, _ = GROWING[name]
        GROWTH[f"{name}_{loss}_{source}"] = partial(
            growth, f'{title}, loss="{loss}"', work.but(loss=loss), *size, "rows", source
        )

SMOOTH = ("odds", "probit", "aft", "weibull", "loglogistic")
LOSSES = {
    f"{name}_{loss}_{data[0]}_{data[1]}": partial(against_cox, title, work.but(loss=loss), data)
    for name, (title, work, *_) in GROWING.items() if name in ("splines", "trees")
    for data, losses in {
        ("dlbcl", 240, 500): SMOOTH,
        ("simulated", 100_000, 20): SMOOTH,
        ("visits", 100_000, 20): ("cox", "probit"),
    }.items()
    for loss in losses
}  # fmt: skip

LARGE = {
    "large_dlbcl": partial(large, "SplineBoost", model("SplineBoost"), DLBCL, 1000),
    "large_tall": partial(
        large, "SplineBoost", model("SplineBoost"), ("simulated", 1_000_000, 20), 4000,
    ),
    "large_wide": partial(
        large, "SplineBoost, two threads", model("SplineBoost", n_jobs=2),
        ("simulated", 1000, 60_000), 4000,
    ),
    "large_map": partial(
        large, "screen, two threads", job("screen", n_jobs=2), ("genotypes", 1000, 1_000_000), 1000
    ),
}  # fmt: skip

THREADS = {
    f"threads_{name}": partial(threads, *row)
    for name, row in {
        "splines_dlbcl": ("SplineBoost", model("SplineBoost"), DLBCL),
        "splines_tall": ("SplineBoost", model("SplineBoost"), ("simulated", 8000, 20)),
        "trees_dlbcl": ("TreeBoost", model("TreeBoost"), DLBCL),
        "trees_tall": ("TreeBoost", model("TreeBoost"), ("simulated", 8000, 20)),
        "lasso_dlbcl": ("PenalizedCox", model("PenalizedCox"), DLBCL),
        "lasso_tall": ("PenalizedCox", model("PenalizedCox"), ("simulated", 10_000, 100)),
        "blend_small": ("SurvBoost", model("SurvBoost"), ("simulated", 2000, 10)),
        "blend_dlbcl": ("SurvBoost", model("SurvBoost"), DLBCL),
        "screen": ("screen", job("screen"), ("simulated", 1000, 20_000)),
    }.items()
}

README_EXAMPLE = """
from survboost import SurvBoost
from survboost.datasets import load_dlbcl
model = SurvBoost().fit(*load_dlbcl("train"))
X, y = load_dlbcl("test")
model.score(X, y), model.predict_survival(X, times=[1, 3, 5])
"""
SMALL_FIT = """
from survboost import SplineBoost
from survboost.simulate import li_luan
SplineBoost().fit(*li_luan(100, 10))
"""


FIRST_USE = {
    "readme": partial(first_use, "SurvBoost on DLBCL's training set", README_EXAMPLE, True, 22),
    "small_fit": partial(first_use, "SplineBoost on 100 × 10", SMALL_FIT, False, 3),
}
TABLES = {
    "defaults": DEFAULTS,
    "peers": PEERS,
    "losses": LOSSES,
    "growth": GROWTH,
    "memory": MEMORY,
    "large": LARGE,
    "threads": THREADS,
    "first_use": FIRST_USE,
}


@cache
def setting():
    """What every row is measured with. Each row carries it, since rows can be rerun apart."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    gigabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    libraries = [f"{name} {version(name)}" for name in ("numpy", "numba", "pandas")]
    ours = [f"survboost {survboost.__version__}", f"Python {platform.python_version()}"]
    processor = names[0] if names else platform.machine()
    return {
        "versions": ", ".join(ours + libraries),
        "hardware": f"{processor}, {os.cpu_count()} cores, {gigabytes:.0f} GB",
    }


def busy_seconds():
    """Processor time used so far by everything but this process and its finished jobs."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def store(table, name, row):
    path = HERE / "results" / f"speed_{table}.csv"
    rows = pd.read_csv(path, index_col="row").to_dict("index") if path.exists() else {}
    rows[name] = row
    ordered = pd.DataFrame([{"row": key, **rows[key]} for key in TABLES[table] if key in rows])
    path.parent.mkdir(exist_ok=True)
    ordered.to_csv(path, index=False, float_format="%.5g")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="tables or rows; all by default")
    parser.add_argument("--list", action="store_true", help="print the names and stop")
    arguments = parser.parse_args()
    rows = [(table, name) for table in TABLES for name in TABLES[table]]
    if unknown := set(arguments.names).difference(*rows):
        parser.error(f"no table or row is called {', '.join(sorted(unknown))}; see --list")
    for table, name in rows:
        if arguments.names and not {table, name} & set(arguments.names):
            continue
        if arguments.list:
            print(table, name)
            continue
        start, busy = time.perf_counter(), busy_seconds()
        row = TABLES[table][name]()
        if row is None:
            print(f"{name}: skipped, because its peer is not installed", flush=True)
            continue
        took = time.perf_counter() - start
        row["other_load"] = round(max(0.0, busy_seconds() - busy) / took, 2)
        store(table, name, row | setting())
        figures = [f"{key} {value:.4g}" for key, value in row.items() if isinstance(value, float)]
        print(f"{name} ({took:.0f} s): {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
