import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from fgvc_lightning import HERBS, Baseline, SFINet
from fgvc_lightning.training.probe import fit_probe, held_out_temperature
from tests.models import CLASSES, photos, small


def clusters(sizes, channels, seed=0):
    random = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    centres = torch.randn(len(sizes), channels, generator=random)
    noise = torch.randn(len(labels), channels, generator=random)
    mixing = torch.randn(channels, channels, generator=random) / channels**0.5
    return 3 + centres[labels] + noise @ mixing, labels


def test_the_probe_is_bayes_rule_for_gaussians_with_one_shrunk_covariance():
    sizes, channels = [30, 5, 12], 8
    features, labels = clusters(sizes, channels)
    x, y = features.double().numpy(), labels.numpy()
    spread = x.std(0, ddof=1)
    x = (x - x.mean(0)) / (spread + 0.1 * spread.mean())
    means = [x[y == label].mean(0) for label in range(3)]
    residuals = [row - means[label] for row, label in zip(x, y, strict=True)]
    pooled = np.mean([np.outer(row, row) for row in residuals], 0)
    share = channels / (channels + 2 * (len(x) - 3))
    shrunk = (1 - share) * pooled + share * np.trace(pooled) / channels * np.eye(8)
    expected = torch.tensor(
        np.array(
            [
                multivariate_normal(mean, shrunk).logpdf(x) + np.log(size + 1)
                for mean, size in zip(means, sizes, strict=True)
            ]
        ).T
    )

    logits = fit_probe(features, labels, 3)(features).detach().double()

    # Equal up to each photo's offset and one temperature.
    found, expected = (z - z.mean(1, keepdim=True) for z in (logits, expected))
    torch.testing.assert_close(
        found / found.norm(), expected / expected.norm(), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("sizes", [[1, 1], [1, 1, 1, 20], [5, 0, 5], [400, 2]], ids=str)
def test_thin_classes_and_dead_channels_are_still_told_apart(sizes):
    features, labels = clusters(sizes, 64)
    features[:, :8] = 0

    logits = fit_probe(features, labels, len(sizes))(features)

    assert logits.isfinite().all()
    assert torch.equal(logits.argmax(1), labels)


@pytest.mark.parametrize("copies", [1, 3])
def test_the_held_out_temperature_makes_confidence_match_accuracy(copies):
    features, labels = clusters([600] * 5, 100)
    features += 4 * torch.randn(features.shape, generator=torch.Generator())
    known = torch.arange(0, 3000, 15).repeat(copies)
    train, units = (features[known], labels[known], 5), list(map(str, known.tolist()))
    logits = fit_probe(*train)(features[1::15]).detach()
    accuracy = (logits.argmax(1) == labels[1::15]).float().mean()

    temperature = held_out_temperature(*train, units)

    before, after = ((logits / t).softmax(1).amax(1).mean() for t in (1, temperature))
    assert before - accuracy > 0.1
    assert abs(after - accuracy) < 0.07


def test_one_photo_a_class_gives_no_temperature():
    assert held_out_temperature(*clusters([1] * 4, 8), 4, "abcd") is None


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (Baseline, {}),
        (SFINet, {"gamma1": 0, "gamma2": 0}),
        (HERBS, {}),
        (HERBS, {"structure": "paths", "resampling": "interpolate"}),
    ],
)
def test_a_head_starts_by_predicting_as_its_probe(method, settings):
    model = small(method, "test_vit", probe=True, **settings).eval()
    labels = torch.arange(24) % CLASSES
    with torch.no_grad():
        stages = model.backbone(photos(24)[0])
    probes = [fit_probe(stage.mean(1), labels, CLASSES) for stage in stages]

    model.start_from(probes)

    expected = probes[-1](stages[-1].mean(1)).argmax(1)
    predicted = model.head_logits(stages)["output"].argmax(1)
    assert (predicted == expected).sum() >= 23  # The corrections may turn a close call.
