"""The simulated outcomes follow the models that the papers state."""

import numpy as np
import pytest
from scipy import integrate, stats

from survboost.simulate import _censoring_constant, hsic_example, li_luan


@pytest.mark.parametrize("example", [1, 2, 3])
def test_the_stated_model_recovers_the_noise(example):
    X, y = hsic_example(example, 5000, 12, censoring=0)
    t, z = y["time"].to_numpy(), dict(enumerate(X.to_numpy().T, start=1))
    assert y["event"].all()
    if example == 1:
        noise = ((t - 0.5) ** 3 + 0.125) / 3 * np.exp(0.35 * sum(z[j] for j in range(1, 6)))
    elif example == 2:
        mean = (2 + np.sin(z[1])) ** 2 + (1 + z[5]) ** 3 + 3 * z[10] ** 2 + z[1] * z[10]
        noise = np.log(t) - mean
    else:
        beta = np.r_[-1, -0.9, np.zeros(6), 0.8, 1, 0, 0]
        noise = np.log(0.5 * np.expm1(2 * t)) + X.to_numpy() @ beta
    assert stats.kstest(noise, "expon" if example == 1 else "norm").pvalue > 0.001
    lags = np.abs(np.arange(12)[:, None] - np.arange(12))
    np.testing.assert_allclose(X.cov(), (0.5 if example == 3 else 0.8) ** lags, atol=0.07)


@pytest.mark.parametrize("rate", [0.2, 0.4, 0.7])
def test_the_censoring_constant_against_quadrature(rate):
    beta, tau = np.r_[1, 0.9, np.zeros(6), -0.8, -1], _censoring_constant(3, rate, False)
    spread = np.sqrt(1 + beta @ 0.5 ** np.abs(np.arange(10)[:, None] - np.arange(10)) @ beta)
    alive = integrate.quad(lambda t: stats.norm.sf(np.log(np.expm1(2 * t) / 2) / spread), 0, tau)
    assert alive[0] / tau == pytest.approx(rate, abs=2e-4)


def test_informative_censoring_falls_on_rows_with_a_small_gap():
    X, y = hsic_example(1, 4000, 10, censoring=0.4, informative=True)
    close = (X["X1"] - X["X2"]).abs() < 0.1
    assert y["event"][close].mean() < 0.2 and y["event"][~close].mean() > 0.6


def test_a_seed_repeats_and_a_generator_moves_on():
    rng = np.random.default_rng(0)
    assert li_luan(random_state=rng)[1].equals(li_luan()[1])
    assert not li_luan(random_state=rng)[1].equals(li_luan()[1])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: hsic_example(4), "1, 2 or 3"),
        (lambda: hsic_example(1, p=9), "at least 10"),
        (lambda: hsic_example(1, censoring=1), "below 1"),
        (lambda: li_luan(n=20.5), "whole number of rows"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
