"""What every built-in or installed method must do, on every family of backbone."""

from pkgutil import resolve_name

import pytest
import torch
from pytorch_lightning import Callback, Trainer
from torch.utils.data import DataLoader, TensorDataset

from fgvc_lightning import HERBS, SFINet, load_model
from fgvc_lightning.config import recipes
from fgvc_lightning.training.checkpoint import save_model
from tests.models import CLASSES, QUIET_TRAINER, photos, shaken, small, total_loss

METHODS = [resolve_name(path) for path in recipes.methods().values()]
BACKBONES = [
    ("tiny_resnet", 75),
    ("swin_narrow", 100),
    ("test_convnext", 70),
    ("test_vit", 80),
]


@pytest.fixture(params=BACKBONES, ids=lambda pair: pair[0])
def backbone(request):
    return request.param


@pytest.fixture(params=METHODS, ids=lambda method: method.__name__)
def model(request, backbone):
    return shaken(small(request.param, *backbone))


@pytest.fixture
def batch(backbone):
    return photos(4, backbone[1])


def test_every_head_and_map_has_its_shape(model, batch):
    stages = model.eval().backbone(batch[0])

    assert {logits.shape for logits in model.head_logits(stages).values()} == {
        (4, CLASSES)
    }
    maps = model.maps(stages)
    for name, by_stage in maps.items():
        for stage, values in by_stage.items():
            tokens = model.backbone.shapes[stage].tokens
            assert values.shape == ((4,) if name.endswith("_class") else (4, tokens))


def test_a_trainer_fits_every_parameter_and_scores_and_predicts(model, batch):
    gradients = {}

    class Watch(Callback):
        def on_after_backward(self, trainer, model):
            gradients.update({n: p.grad for n, p in model.named_parameters()})

    loader = DataLoader(TensorDataset(*batch), batch_size=4)
    trainer = Trainer(max_epochs=2, callbacks=Watch(), **QUIET_TRAINER)
    trainer.fit(model, loader, loader)

    assert trainer.callback_metrics["train/loss"].isfinite()
    idle = [name for name, gradient in gradients.items() if gradient is None]
    # BatchNorm cancels a bias before it, so only weights must be moved.
    still = [
        n
        for n, g in gradients.items()
        if n[:5] == "head." and g.dim() > 1 and not g.any()
    ]
    assert gradients and not idle + still
    (scores,) = trainer.test(model, loader, verbose=False)
    (probabilities,) = trainer.predict(model, loader)
    assert scores["test/top1"] == (probabilities.argmax(1) == batch[1]).float().mean()


def test_a_prediction_does_not_depend_on_its_batch(model, batch):
    images = batch[0]
    alone = torch.cat([model.eval()(image[None]) for image in images])

    torch.testing.assert_close(model(images), alone, atol=1e-4, rtol=1e-4)


def test_a_saved_model_loads_as_it_was(model, batch, tmp_path):
    total_loss(model, *batch)  # Moves the running statistics.
    save_model(model, tmp_path / "model.ckpt")

    loaded = load_model(tmp_path / "model.ckpt")

    assert type(loaded) is type(model)
    assert loaded.hparams == model.hparams
    assert torch.equal(loaded(batch[0]), model.eval()(batch[0]))


@pytest.mark.parametrize("temperature", [256, 0.5])
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
def test_losses_are_finite_and_close_in_16_bits(model, batch, temperature, half):
    images, labels = batch
    model.eval().temperature = temperature
    with torch.no_grad():
        full = model.loss_terms(model.backbone(images), labels)
        with torch.autocast("cpu", half):
            mixed = model.loss_terms(model.backbone(images), labels)

    assert set(full) >= set(model.loss_weights)
    assert all(
        term.isfinite() and term.dtype == torch.float32 for term in mixed.values()
    )
    torch.testing.assert_close(mixed, full, rtol=0.05, atol=1e-6)


def test_a_last_batch_of_one_photo_trains(model, batch):
    total_loss(model, batch[0][:1], batch[1][:1]).backward()

    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("method", METHODS)
def test_a_step_never_waits_for_the_device(method):
    model, batch = small(method), photos(2)

    with torch.profiler.profile() as profile:
        total_loss(model, *batch).backward()

    called = {event.key for event in profile.key_averages()}
    assert "aten::convolution_backward" in called
    assert not called & {"aten::_local_scalar_dense", "aten::nonzero"}


@pytest.mark.parametrize("method", METHODS)
def test_a_frozen_backbone_keeps_its_weights_and_statistics(method):
    model = small(method, freeze_backbone=True).train()
    before = {key: value.clone() for key, value in model.backbone.state_dict().items()}

    total_loss(model, *photos(4)).backward()

    torch.testing.assert_close(model.backbone.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.backbone.parameters())
    assert all(parameter.grad is not None for parameter in model.head.parameters())


@pytest.mark.parametrize(
    ("method", "setting"),
    [
        (SFINet, {"gcn_depth": 3}),
        (SFINet, {"noise_score": "random"}),
        (HERBS, {"selector": "random"}),
    ],
)
def test_cells_of_one_seed_share_their_weights_and_dropout(method, setting):
    states, draws = [], []
    for settings in ({}, setting):
        model = small(method, **settings)
        states.append({key: value.clone() for key, value in model.state_dict().items()})
        torch.manual_seed(1)
        total_loss(model, *photos(4))
        draws.append(torch.rand(1))

    assert all(torch.equal(value, states[1][key]) for key, value in states[0].items())
    assert draws[0] == draws[1]
