"""What both literal references use, and their comparison with a model."""

import torch


def affine(layer, x):
    return x @ layer.weight.T + layer.bias


def cross_entropy(logits, labels):
    return -torch.log(torch.softmax(logits, 1)[range(len(labels)), labels]).mean()


def assert_agrees(model, literal, images, labels):
    """Compare outputs, loss terms and gradients in float64."""
    model.double()
    stages = [stage.detach().requires_grad_() for stage in model.backbone(images)]
    probabilities, expected = literal(model, stages, labels)
    actual = model.loss_terms(stages, labels)

    close = {"check_dtype": False, "rtol": 1e-5, "atol": 1e-6}  # Losses are float32.
    torch.testing.assert_close(actual, expected, **close)
    output = model.head_logits(stages)["output"]
    torch.testing.assert_close(output.softmax(1), probabilities)
    inputs = [*stages, *model.head.parameters()]
    gradients = (
        torch.autograd.grad(sum(t.values()), inputs) for t in (actual, expected)
    )
    torch.testing.assert_close(*gradients, **close)
