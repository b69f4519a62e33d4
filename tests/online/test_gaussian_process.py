"""The Gaussian process, against scikit-learn's."""

import numpy as np
import pytest
from helpers import model
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern

from dslc.solvers.online.gaussian_process import GaussianProcess


def prior(settings, arguments="x"):
    text = "horizon 1; state x = 0; control u; dx/dt = u; "
    text += f"running cost u^2 + f({arguments}); unknown f({arguments}) ~ gp({settings})"
    return GaussianProcess.prior(model(text).uncertainty.functions[0])


def samples(count, size, noise, seed=0):
    random = np.random.default_rng(seed)
    points = random.uniform(-2, 2, (count, size))
    return points, 3 * np.sin(1.5 * points).sum(1) + noise * random.normal(size=count)


def shape(kernel, lengths):
    return RBF(lengths) if kernel == "rbf" else Matern(lengths, nu=2.5)


@pytest.mark.parametrize("kernel", ["rbf", "matern52"])
@pytest.mark.parametrize("arguments", ["x", "x, u"])
def test_the_posterior_is_scikit_learns(kernel, arguments):
    points, values = samples(20, size := arguments.count(",") + 1, 0.1)
    ours = prior(f"noise = 0.1, kernel = {kernel}", arguments).after(points, values)
    covariance = ConstantKernel(ours.spread**2) * shape(kernel, ours.lengths)
    theirs = GaussianProcessRegressor(covariance, alpha=0.1**2, optimizer=None).fit(points, values)
    places = np.random.default_rng(1).uniform(-3, 3, (50, size))
    mean, variance = ours.at(places)
    expected = theirs.predict(places, return_std=True)
    np.testing.assert_allclose([mean, np.sqrt(variance)], expected, atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "matern52"])
@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_is_as_likely_as_the_one_that_scikit_learn_fits(kernel, seed):
    points, values = samples(25, 1, 0.1, seed)
    ours = prior(f"noise = 0.1, kernel = {kernel}").after(points, values)
    covariance = ConstantKernel() * shape(kernel, 1.0)
    theirs = GaussianProcessRegressor(
        covariance, alpha=0.1**2, n_restarts_optimizer=2, random_state=0
    )
    best = theirs.fit(points, values).log_marginal_likelihood_value_
    assert theirs.log_marginal_likelihood(np.log([ours.spread**2, ours.lengths[0]])) > best - 0.1


def test_repeated_samples_without_noise_are_interpolated():
    points, values = samples(8, 1, 0)
    process = prior("window = 40")
    for _ in range(6):
        process = process.after(points, values)
    mean, variance = process.at(points)
    assert len(process.excess) == 40
    assert mean == pytest.approx(values, abs=1e-4)
    assert variance.max() < 1e-8


def test_one_point_many_times_is_averaged():
    values = 5 + 0.1 * np.random.default_rng(0).normal(size=30)
    process = prior("noise = 0.1").after(np.ones((30, 1)), values)
    mean, variance = process.at(np.ones((1, 1)))
    assert mean == pytest.approx(values.mean(), abs=1e-3)
    assert variance == pytest.approx(0.1**2 / 30, rel=1e-2)


def test_samples_that_contradict_each_other_bend_the_mean_no_further_than_themselves():
    points = 20 + 0.01 * np.random.default_rng(0).normal(size=(15, 1))
    process = prior("window = 15").after(points, np.where(np.arange(15) < 8, -700.0, 0.0))
    assert np.abs(process.at(np.linspace(-50, 50, 5001)[:, None])[0]).max() < 1000


def test_units_do_not_matter():
    points, values = samples(15, 1, 0.05)
    plain = prior("noise = 0.05").after(points, values).at(points + 0.1)[0]
    scaled = prior("noise = 5e4").after(1e-4 * points, 1e6 * values).at(1e-4 * (points + 0.1))[0]
    assert scaled == pytest.approx(1e6 * plain, rel=1e-6)
