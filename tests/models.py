"""Small real models, and the arguments of the quickest real run."""

from copy import deepcopy

import timm
import torch
from timm.models import register_model
from timm.models._registry import generate_default_cfgs

from fgvc_lightning import HERBS, SFINet
from fgvc_lightning.backbones.kernels import use_fast_kernels
from fgvc_lightning.cli.main import main

CLASSES = 6
QUICK = [
    *("--data.image_size=32", "--data.generated_per_class=8", "--data.batch_size=8"),
    *("--trainer.max_epochs=2", "--tracking.mode=disabled", "--trainer.precision=32"),
    *("--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"),
    "--data.generated_test_photos=0",
]
QUIET_TRAINER = {
    "accelerator": "cpu",
    **dict.fromkeys(
        (
            "logger",
            "enable_checkpointing",
            "enable_progress_bar",
            "enable_model_summary",
        ),
        False,
    ),
}

# timm reads this name when a model is registered.
default_cfgs = generate_default_cfgs(
    {"swin_narrow.untrained": {"input_size": (3, 224, 224), "fixed_input_size": True}}
)


@register_model
def swin_narrow(pretrained=False, num_classes=0, **options):
    sizes = {"embed_dim": 8, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 2, 4)}
    kept = {key: options[key] for key in {"strict_img_size"} & set(options)}
    name = "swin_tiny_patch4_window7_224"
    return timm.create_model(name, num_classes=num_classes, **sizes, **kept)


def small(method, backbone="tiny_resnet", size=64, seed=0, **settings):
    torch.manual_seed(seed)
    if method in (SFINet, HERBS):
        settings.setdefault("width", 16)
    return method(
        CLASSES, backbone=backbone, image_size=size, pretrained=False, **settings
    )


def photos(count, size=64, seed=0):
    """Blotchy uint8 images, so that tokens differ, with their labels."""
    random = torch.Generator().manual_seed(seed)
    coarse = torch.rand(count, 3, 7, 7, generator=random)
    images = torch.nn.functional.interpolate(coarse, size, mode="bilinear")
    return (255 * images).byte(), torch.randint(CLASSES, (count,), generator=random)


def shaken(model):
    """Move the head off its starting values, of which some are zero or the identity."""
    with torch.no_grad():
        for parameter in model.head.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def with_fast_kernels(model):
    fast = deepcopy(model)
    use_fast_kernels(fast)
    return fast


def total_loss(model, images, labels):
    terms = model.image_losses(images, labels)
    return sum(model.loss_weights.get(name, 1) * term for name, term in terms.items())


def run(*arguments, code=0):
    """Run `fgvc` in this process."""
    assert main(list(map(str, arguments))) == code


def assert_same_step(fast, plain, images, labels, *, tolerance, half=None):
    """Compare the loss and the whole gradient. Only `fast` runs in `half`."""
    steps = []
    for model, dtype in ((fast, half), (plain, None)):
        with torch.autocast(model.device.type, dtype, enabled=dtype is not None):
            loss = total_loss(model, images.to(model.device), labels.to(model.device))
        parts = torch.autograd.grad(loss, list(model.parameters()))
        steps.append((loss.item(), torch.cat([part.flatten() for part in parts]).cpu()))
    (loss, gradient), (expected_loss, expected) = steps
    assert abs(loss - expected_loss) <= tolerance * expected_loss
    assert (gradient - expected).norm() <= tolerance * expected.norm()
