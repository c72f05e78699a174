"""The kinds of row on the speed page. Each function measures one, and returns its columns."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
from speed_jobs import DATA, penalties, rows_to_judge

import survboost
from survboost.likelihood import CoxLikelihood
from survboost.metrics import concordance

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
IN_R = ("mboost", "gbm", "glmnet", "cmprsk")


class Job(NamedTuple):
    """A function of speed_jobs.py or a package of speed_peers.R, and its options."""

    task: str
    options: dict

    def but(self, **options):
        return Job(self.task, self.options | options)


def job(task, **options):
    return Job(task, options)


def model(name, **options):
    return job("fit", model=name, **options)


def measure(job, data, traced=False, code=ROOT, fewest_runs=1):
    """Run `job` in a new process, on the package in `code`. Returns its measurements and answer.

    `seconds` is processor time, which other work disturbs less than it does `wall`.
    """
    return _measure(json.dumps([job.task, data, job.options, traced, fewest_runs]), code)


@cache
def _measure(request, code):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(request)
        command = [sys.executable, HERE / "speed_jobs.py"]
        env = os.environ | ONE_THREAD | {"PYTHONPATH": str(code)}
        subprocess.run(command, cwd=folder, env=env, check=True)
        return json.loads((folder / "measured.json").read_text()), np.load(folder / "answer.npy")


@cache
def version(package):
    """The installed version of a Python or R package, or None."""
    try:
        if package not in IN_R:
            return metadata.version(package)
        command = ["Rscript", "-e", f'cat(format(packageVersion("{package}")))']
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (metadata.PackageNotFoundError, FileNotFoundError, subprocess.CalledProcessError):
        return None


def shape(data):
    return f"{data[0].replace('dlbcl', 'DLBCL')}, {data[1]:,} × {data[2]:,}"


# Each judge names a measure of quality, and gives it for survboost's answer and the peer's.
def training_gain(X, y, job, answers):
    loglik, events = CoxLikelihood(y).loglik, y["event"].sum()
    gains = [(loglik(score) - loglik(0 * score)) / events for score in answers]
    return "training log likelihood gained per event", gains


def fresh_concordance(X, y, job, answers):
    y_new = rows_to_judge(X, y, job["fresh"])[1]
    return f"C on {len(y_new):,} new rows", [concordance(y_new, score) for score in answers]


def fresh_likelihood(X, y, job, answers):
    """Each score gets the intercept and the scale that suit it best."""
    y_new, fits = rows_to_judge(X, y, job["fresh"])[1], []
    for score in answers:
        nothing = np.zeros((len(score), 1))
        model = survboost.SplineBoost(loss="aft", n_estimators=0).fit(nothing, y_new, offset=score)
        fits.append(model.log_likelihood(nothing, y_new, offset=score) / len(score))
    return "mean log likelihood of 20,000 new rows", fits


def agreement(X, y, job, answers):
    return "largest relative difference from the peer", [abs(answers[0] / answers[1] - 1).max(), 0]


def optimality(X, y, job, answers):
    gradient, alphas = CoxLikelihood(y, ties="breslow").gradient, penalties(X, y, job["smallest"])

    def error(beta, alpha):
        pull = gradient(X @ beta) @ X / len(X)
        return np.where(beta, abs(pull - alpha * np.sign(beta)), abs(pull) - alpha).max()

    errors = [max(map(error, path, alphas)) for path in answers]
    reached = f"largest error in the optimality conditions ({len(answers[1])} penalties reached)"
    return reached, errors


def against(title, data, ours, package, theirs, judge, target=None):
    """One job by survboost and by a peer."""
    if version(package) is None:
        return None
    (mine, my_answer), (peer, peer_answer) = measure(ours, data), measure(theirs, data)
    quality, values = judge(*DATA[data[0]](*data[1:]), ours.options, [my_answer, peer_answer])
    return {
        "job": title,
        "data": shape(data),
        "peer": f"{package} {version(package)}",
        "seconds": mine["seconds"],
        "peer_seconds": peer["seconds"],
        "ratio": peer["seconds"] / mine["seconds"],
        "target": target,
        "peak_mb": mine["peak_mb"],
        "peer_peak_mb": peer["peak_mb"],
        "quality": quality,
        "value": values[0],
        "peer_value": values[1],
    }


def against_extrapolated_mboost(ours, data):
    """All the genes. mboost's time is the straight line through its times for 100 and 500."""
    if version("mboost") is None:
        return None
    few, more = (measure(job("mboost"), ("dlbcl", 240, p))[0]["seconds"] for p in (100, 500))
    peer_seconds = more + (more - few) * (data[2] - 500) / (500 - 100)
    mine, answer = measure(ours, data)
    quality, (value,) = training_gain(*DATA["dlbcl"](*data[1:]), {}, [answer])
    return {
        "job": "SplineBoost, 1,000 steps",
        "data": shape(data),
        "peer": f"mboost {version('mboost')}, extrapolated",
        "seconds": mine["seconds"],
        "peer_seconds": peer_seconds,
        "ratio": peer_seconds / mine["seconds"],
        "target": 400,
        "peak_mb": mine["peak_mb"],
        "quality": quality,
        "value": value,
    }


def against_release(title, job, data, commit, target):
    """The same job by this code, and by that of an earlier commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "survboost"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        measure(job.but(random_state=1), data, code=folder)  # compiles it
        released = measure(job, data, code=folder)[0]
    mine = measure(job, data)[0]
    return {
        "job": title,
        "data": shape(data),
        "peer": f"survboost at {commit}",
        "seconds": mine["seconds"],
        "peer_seconds": released["seconds"],
        "ratio": released["seconds"] / mine["seconds"],
        "target": target,
        "peak_mb": mine["peak_mb"],
        "peer_peak_mb": released["peak_mb"],
    }


def against_xgboost(title, ours, data, limit=None):
    """A fit that stops itself, as a multiple of the time that XGBoost takes to do so."""
    if None in (version("xgboost-cpu"), version("SurvSet")):
        return None
    fresh = {"fresh": data[0]}
    theirs = job("xgboost_stopped", **fresh)
    row = against(title, data, ours.but(**fresh), "xgboost-cpu", theirs, fresh_concordance)
    del row["target"]
    return row | {"ratio": 1 / row["ratio"], "limit": limit}


def extra_memory(name, data, limit):
    """How far a default fit raises the process's memory, as a multiple of the table's size."""
    extra_mb, table_mb = measure(model(name), data)[0]["extra_mb"], 8e-6 * data[1] * data[2]
    return {
        "job": name,
        "data": shape(data),
        "extra_mb": extra_mb,
        "ratio": extra_mb / table_mb,
        "limit": limit,
    }


def growth(title, job, n, p, more, source="simulated"):
    """The cost of ten times the rows or the features."""
    sizes = [(n, p), (10 * n, p) if more == "rows" else (n, 10 * p)]
    small, large = (measure(job, (source, *size), True, fewest_runs=3)[0] for size in sizes)
    return {
        "job": title,
        "data": shape((source, n, p)),
        "more": more,
        "seconds": small["seconds"],
        "large_seconds": large["seconds"],
        "time_ratio": large["seconds"] / small["seconds"],
        "allocated_mb": small["allocated_mb"],
        "large_allocated_mb": large["allocated_mb"],
        "memory_ratio": large["allocated_mb"] / small["allocated_mb"],
    }


def against_cox(title, job, data):
    """The same steps under another loss, or with intervals, and under the partial likelihood."""
    exact = ("simulated", *data[1:]) if data[0] == "visits" else data
    ours, cox = measure(job, data)[0], measure(job.but(loss="cox"), exact)[0]
    return {
        "job": title,
        "loss": job.options["loss"],
        "data": shape(data),
        "seconds": ours["seconds"],
        "cox_seconds": cox["seconds"],
        "ratio": ours["seconds"] / cox["seconds"],
    }


def large(title, job, data, limit_mb):
    """A job with a limit on its memory. The pages of a memory map are not counted."""
    mapped = data[0] == "genotypes"
    found = measure(job, data, traced=mapped)[0]
    return {
        "job": title,
        "data": shape(data),
        "seconds": found["wall"],
        "memory": "allocated" if mapped else "whole process",
        "mb": found["allocated_mb" if mapped else "peak_mb"],
        "limit_mb": limit_mb,
    }


def threads(title, job, data):
    """The same job on one thread and on two."""
    (one, first), (two, second) = (measure(job.but(n_jobs=k), data) for k in (1, 2))
    return {
        "job": title,
        "data": shape(data),
        "seconds": one["wall"],
        "two_thread_seconds": two["wall"],
        "ratio": one["wall"] / two["wall"],
        "identical": np.array_equal(first, second),
    }


def first_use(title, script, compiling, limit):
    """A whole process, from its start. Compiling is what an empty cache adds to its time."""
    with tempfile.TemporaryDirectory() as folder:
        env, seconds, said = os.environ | {"NUMBA_CACHE_DIR": folder}, [], []
        for _ in range(2 if compiling else 6):
            start = time.perf_counter()
            command = [sys.executable, "-c", script]
            done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
            seconds.append(time.perf_counter() - start)
            said.append("is compiling" in done.stderr)
    cold, warm = seconds[0], np.median(seconds[1:])
    return {
        "job": title,
        "cold_seconds": cold,
        "warm_seconds": warm,
        "limited": "compiling" if compiling else "a warm start",
        "seconds": cold - warm if compiling else warm,
        "limit": limit,
        "announced_once": said[0] and not any(said[1:]),
    }
