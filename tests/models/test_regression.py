from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from starcast.data.scale import Scale
from starcast.models.heads import OrdinalHead
from starcast.models.links import LINKS
from starcast.models.regression import Regression

HERE = Path(__file__).parent
SAMPLE = torch.tensor(pd.read_csv(HERE / "clm_sample.csv").to_numpy(), dtype=torch.float32)
X, Y = SAMPLE[:, :3], SAMPLE[:, 3]


def fitted(x, link="logit", high=5):
    return Regression(x, Y, OrdinalHead(Scale(1, high, high), link)).fit(20)


@pytest.mark.parametrize("link", LINKS)
def test_the_fit_equals_r_clm(link):
    expected, fit = pd.read_csv(HERE / "clm_expected.csv").query("link == @link"), fitted(X, link)
    found = [*fit.cutpoints, *fit.weights, fit.log_likelihood, fit.aic]
    np.testing.assert_allclose(found, expected.estimate, atol=1e-4, rtol=0)
    np.testing.assert_allclose(fit.standard_errors(), expected.std_error[:7], atol=1e-5)


def test_the_likelihood_ratio_equals_rs():
    test = fitted(X).likelihood_ratio(fitted(X[:, :2]))
    assert test == pytest.approx((19.86288, 1, 8.32e-6), rel=1e-3, abs=0)
    assert test[0] == pytest.approx(19.86288, abs=1e-4)


def test_constant_and_repeated_columns_are_aliased():
    fit, plain = fitted(torch.column_stack([X, X[:, 0] * 2, Y * 0, Y * 0 + 3])), fitted(X)
    assert fit.aic == pytest.approx(plain.aic) and fit.weights[3:].tolist() == [0, 0, 0]
    assert fit.standard_errors().isnan().tolist() == [False] * 7 + [True] * 3


def test_a_level_that_nobody_used_stays_unlikely_and_finite():
    fit = fitted(X, high=6)
    assert fit.converged and fit.cutpoints.isfinite().all()
    np.testing.assert_allclose(fit.predict(X), fitted(X).predict(X), atol=0.06)
