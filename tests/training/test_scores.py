import pytest
import torch
import torch.nn.functional as F

from fgvc_lightning.training import optim
from fgvc_lightning.training.calibration import Temperatures, fit_temperature
from fgvc_lightning.training.callbacks.gradient_shares import gradient_shares
from fgvc_lightning.training.options import Options
from fgvc_lightning.training.scores import Scorer
from fgvc_lightning.training.superclass_scores import score_superclasses


def test_scores_match_a_count_by_hand_whatever_the_batches():
    torch.manual_seed(0)
    logits, labels = (
        torch.randn(23, 7),
        torch.randint(5, (23,)),
    )  # Two classes are absent.
    scorer = Scorer(2.0, {})
    for indices in torch.randperm(23).split(5):
        scorer.update({"output": logits[indices]}, labels[indices], indices)

    scores = scorer.finish()

    ranks = (logits > logits[range(23), labels, None]).sum(1)
    for k in (1, 3, 5):
        assert scores.metrics[f"top{k}"] == pytest.approx((ranks < k).sum() / 23)
    recalls = [(ranks[labels == label] == 0).float().mean() for label in range(5)]
    assert scores.metrics["balanced"] == pytest.approx(sum(recalls) / 5)
    assert scores.metrics["loss"] == pytest.approx(F.cross_entropy(logits, labels))
    assert torch.equal(scores.predicted, logits.argmax(1))
    torch.testing.assert_close(scores.confidence, (logits / 2).softmax(1).amax(1))
    assert torch.equal(scores.ranks, ranks + 1)


@pytest.mark.parametrize("temperature", [0.3, 1, 9])
def test_calibration_recovers_a_known_temperature(temperature):
    torch.manual_seed(0)
    honest = 3 * torch.randn(5000, 10)
    labels = honest.softmax(1).multinomial(1)[:, 0]

    assert fit_temperature(honest * temperature, labels) == pytest.approx(
        temperature, rel=0.05
    )


def test_a_small_validation_set_without_errors_does_not_give_certainty():
    labels = torch.arange(10) % 5
    logits = 4.0 * F.one_hot(labels)

    confidence = (logits / fit_temperature(logits, labels)).softmax(1).amax(1)

    assert confidence.mean() == pytest.approx(11 / 12, abs=1e-3)


def test_group_scores_match_a_count_by_hand():
    groups = {"herring": "Gull", "ivory": "Gull", "arctic": "Tern", "unseen": "Wren"}
    labels = ["herring", "herring", "ivory", "ivory", "arctic", "crow"]
    predicted = ["herring", "ivory", "ivory", "crow", "arctic", "arctic"]

    assert score_superclasses(labels, predicted, groups) == [
        ("Gull", 2, 4, 0.5, pytest.approx((2 / 3 + 1 / 2) / 2), 1),
        ("Tern", 1, 1, 1.0, pytest.approx(2 / 3), 0),
    ]


def test_gradient_shares_are_in_proportion_to_the_norms():
    stages = [torch.ones(4, requires_grad=True), torch.ones(9, requires_grad=True)]

    shares = gradient_shares(
        {"a": stages[0].sum(), "b": 2 * stages[1].sum(), "c": torch.ones(())}, stages
    )

    assert shares == {"a": 0.25, "b": 0.75, "c": 0}


def test_the_rate_rises_then_falls_on_a_cosine():
    model, options = torch.nn.Linear(1, 1), Options(lr=0.1, head_lr_factor=10)
    groups = optim.parameter_groups(model, [model.bias], model, options)
    optimizer = optim.build_optimizer(groups, options, fused=True)
    schedule, rates = optim.cosine_schedule(optimizer, 10, warmup=0.2), []
    for _ in range(11):
        rates.append(schedule.get_last_lr())
        optimizer.step()
        schedule.step()

    for step, factor in {0: 0.5, 1: 1, 2: 1, 6: 0.5, 10: 0}.items():
        assert rates[step] == pytest.approx([factor, factor / 10])


@pytest.mark.parametrize("scale", [0.05, 1, 30])
def test_a_pass_gives_exact_losses_without_keeping_its_logits(scale):
    torch.manual_seed(0)
    honest = 3 * torch.randn(400, 50)
    logits, labels = scale * honest, honest.softmax(1).multinomial(1)[:, 0]

    found = Temperatures(Temperatures.summarise(logits, labels))

    best = fit_temperature(logits, labels)
    assert found.fit() == pytest.approx(best, rel=2e-3)
    probabilities = (logits.double() / best).softmax(1)
    log_loss = -probabilities[range(400), labels].log()
    brier = (probabilities - F.one_hot(labels, 50)).square().sum(1)
    assert found.losses(best) == pytest.approx(
        torch.stack([log_loss, brier]).numpy(), abs=1e-3
    )
    assert found.cross_fitted_losses()[0].mean() == pytest.approx(
        log_loss.mean().item(), rel=0.02
    )
