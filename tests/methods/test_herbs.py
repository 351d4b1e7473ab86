import pytest
import torch
from pytorch_lightning import Trainer

from fgvc_lightning import HERBS
from fgvc_lightning.errors import UserError
from fgvc_lightning.methods.herbs.functional import selected_counts
from fgvc_lightning.methods.herbs.loss import decayed_temperature
from fgvc_lightning.methods.herbs.network import STRUCTURES
from tests.models import CLASSES, QUIET_TRAINER, photos, shaken, small, total_loss
from tests.reference import herbs as reference
from tests.reference.common import assert_agrees

RELEASED = {"selector": "predicted_class", "output": "softmax_sum", "lambda_r": 1.375}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        RELEASED,
        {"dropped_loss": "softmax", "temperature": 0.5},
        {"quick_start": True},
    ],
    ids=str,
)
def test_outputs_losses_and_gradients_match_the_literal_form(settings, training):
    model = shaken(small(HERBS, size=96, **settings)).train(training)
    model.head.combiner.dropout.eval()

    assert_agrees(model, reference.run, *photos(3, 96))


def test_the_papers_token_counts_are_selected_on_swin():
    assert selected_counts([2304, 576, 144, 144]) == [256, 128, 64, 32]


def test_the_temperature_halves_every_ten_of_eighty_epochs():
    steps = 188
    for step in range(80 * steps):
        actual = decayed_temperature(64, progress=step / (80 * steps), period=0.125)
        assert actual == 64 * 0.5 ** (step // steps // 10)


@pytest.mark.parametrize("resampling", ["learned", "interpolate"])
@pytest.mark.parametrize(
    ("structure", "classifiers", "terms"),
    [
        ("paths", 1, {"layer"}),
        ("four_classifiers", 4, {"layer"}),
        ("eight_classifiers", 8, {"layer"}),
        ("suppression", 1, {"layer", "merged", "dropped"}),
        ("refinement", 2, {"layer", "refinement"}),
        ("full", 8, {"layer", "merged", "dropped", "refinement"}),
    ],
)
def test_each_structure_has_its_parts_and_trains_them(
    structure, classifiers, terms, resampling
):
    model = small(HERBS, size=75, structure=structure, resampling=resampling)

    total_loss(model, *photos(2, 75)).backward()

    assert structure in STRUCTURES
    assert len(model.head.teachers) + len(model.head.students) == classifiers
    assert set(model.loss_weights) == terms
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize(
    "change", [{"lambda_d": 0}, {"temperature": 0.5}, {"selector": "random"}]
)
def test_a_setting_changes_the_backbones_gradient(change):
    def gradient(**settings):
        model = small(HERBS, **settings).eval()
        total_loss(model, *photos(4)).backward()
        return next(model.backbone.parameters()).grad

    assert not torch.allclose(gradient(), gradient(**change), rtol=1e-3, atol=0)


def test_the_false_true_rate_counts_photos_that_only_the_bottom_up_path_gets_right():
    correct = {
        "top_down": torch.tensor([True, False, False, False, True]),
        "bottom_up": torch.tensor([True, True, True, False, False]),
    }

    assert small(HERBS).own_metrics(correct) == {"false_true_rate": 0.4}


@pytest.mark.parametrize(
    "name", ["lambda_d", "temperature", "temperature_period", "width"]
)
def test_a_setting_out_of_range_is_named(name):
    with pytest.raises(UserError, match=f"model.{name} "):
        small(HERBS, **{name: -1})


def test_only_the_nine_class_layers_get_the_boosted_rate():
    model = small(HERBS, boosted="class_layers", lr=0.1, head_lr_factor=20)
    model.trainer = Trainer(**QUIET_TRAINER)

    boosted, rest = model.build_optimizer().param_groups

    assert (boosted["lr"], rest["lr"]) == (2.0, 0.1)
    assert [len(p) for p in boosted["params"]] == [CLASSES] * 18
    assert len(boosted["params"] + rest["params"]) == len([*model.parameters()])
