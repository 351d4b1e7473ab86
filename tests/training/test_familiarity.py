"""Familiarity and suspect labels, on features whose truth is known."""

import numpy as np
import pytest
import torch

from fgvc_lightning.training import familiarity as module
from fgvc_lightning.training.familiarity import familiarity, fit_familiarity
from fgvc_lightning.training.label_noise import suspect_labels
from fgvc_lightning.training.probe import fit_gaussians


def classes(count, each, channels=40, seed=0, apart=1.0):
    means = torch.randn(count, channels, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(count).repeat_interleave(each)
    random = torch.Generator().manual_seed(seed + 1)
    noise = torch.randn(len(labels), channels, generator=random)
    return 5 + apart * means[labels] + noise * torch.linspace(
        0.3, 1.5, channels
    ), labels


def folds(labels):
    return torch.arange(len(labels)) % 10


def test_the_distances_are_mahalanobis_with_less_of_the_other_directions():
    features, labels = classes(4, 20, channels=9)
    centre, spread, _, means, covariance = (
        part.double().numpy() for part in fit_gaussians(features, labels, 4)
    )
    precision, steps = np.linalg.inv(covariance), means[1:] - means[0]
    expected = np.zeros((5, 4))
    for row, label in np.ndindex(5, 4):
        offset = (features[row].numpy() - centre) / spread - means[label]
        along = steps @ precision @ offset
        between = along @ np.linalg.solve(steps @ precision @ steps.T, along)
        expected[row, label] = between + (offset @ precision @ offset - between) / 4

    found = module.distances(module.fit_classes(features, labels), features[:5])

    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("channels", [40, 600])
@pytest.mark.parametrize("held_out", [False, True])
def test_about_one_known_photo_in_twenty_is_flagged(channels, held_out):
    features, labels = classes(8, 50, channels)
    others = classes(8, 50, channels, seed=1)[0] if held_out else folds(labels)
    known = fit_familiarity(features, labels, others)

    new, new_labels = classes(12, 300, channels, seed=2)
    scores = familiarity(known, new)

    flagged = (scores < known["threshold"]).float()
    assert 0.01 < flagged[new_labels < 8].mean() < 0.08
    assert flagged[new_labels >= 8].mean() > 0.9
    assert abs(scores[new_labels < 8].median()) < 0.1


def test_too_few_photos_set_no_threshold():
    features, labels = classes(20, 1)

    assert fit_familiarity(features, labels, folds(labels)) is None
    assert fit_familiarity(features, labels, features[:9]) is None


def test_changed_labels_come_first_with_their_true_class():
    features, truth = classes(10, 30)
    labels, changed = truth.clone(), torch.arange(0, 300, 21)
    labels[changed] = (truth[changed] + 3) % 10

    suggested, odds = suspect_labels(features, labels, folds(labels))

    assert set(odds.topk(len(changed)).indices.tolist()) == set(changed.tolist())
    assert (odds > 0).sum() == len(changed)
    assert torch.equal(suggested[changed], truth[changed])


def test_a_test_split_judges_no_photo_and_a_lone_photo_is_not_judged():
    features, labels = classes(4, 20, apart=0.3)
    labels[1], dealt = 4, folds(labels)
    dealt[::2] = -1
    tested = dealt < 0

    found = suspect_labels(features, labels, dealt).log_odds
    again = suspect_labels(features, labels.where(~tested, 0), dealt).log_odds

    assert found.isfinite().tolist() == [i != 1 for i in range(80)]
    assert torch.equal(found[~tested], again[~tested])
