import numpy as np
import pytest
from pytest import approx
from scipy import stats
from statsmodels.multivariate.cancorr import CanCorr

from turnprobe.analysis.similarity import Representation, similarities


def similarity(a, b, held_out=False):
    views = (Representation.of(x[:2000], x[2000:]) if held_out else Representation.of(x, x) for x in (a, b))
    return similarities(
        *views, [slice(None), np.random.default_rng(0).permutation(len(a) - 2000 if held_out else len(a))]
    )


@pytest.fixture
def related():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(4000, 12)) @ rng.normal(size=(12, 12)) + 7
    return a, a[:, :3] @ rng.normal(size=(3, 5)) + 4 * rng.normal(size=(4000, 5)) - 2


def test_cca_agrees_with_statsmodels_and_the_others_with_their_formulas(related):
    a, b = (x - x.mean(axis=0) for x in related)
    found, reference = similarity(*related)[0], CanCorr(b, a)
    np.testing.assert_allclose(found.correlations, reference.cancorr, atol=1e-9)
    assert found.mean_cca == approx(reference.cancorr.mean())
    importance = np.abs(np.linalg.qr(a @ reference.x_cancoef)[0].T @ a).sum(axis=1)
    assert found.pwcca == approx(np.average(reference.cancorr, weights=importance))
    kernel_a, kernel_b = a @ a.T, b @ b.T
    assert found.cka == approx(np.sum(kernel_a * kernel_b) / np.linalg.norm(kernel_a) / np.linalg.norm(kernel_b))


def test_a_rotated_copy_scores_1_even_after_layer_norm_and_float16(related):
    normed = related[0] - related[0].mean(axis=1, keepdims=True)
    rotated = normed @ stats.ortho_group.rvs(12, random_state=0) + 3
    found = similarity(normed.astype(np.float16), rotated.astype(np.float16), held_out=True)[0]
    assert len(found.correlations) == 11
    assert (found.mean_cca, found.pwcca, found.cka) == approx((1, 1, 1), abs=1e-3)


def test_noise_scores_at_the_floor_even_with_almost_as_many_dimensions_as_frames():
    a, b = np.random.default_rng(0).normal(size=(2, 4000, 600))
    found, floor = similarity(a, b, held_out=True)
    assert (found.mean_cca, found.pwcca, found.cka) == approx((floor.mean_cca, floor.pwcca, floor.cka), abs=0.01)
    assert abs(found.mean_cca) < 0.01
