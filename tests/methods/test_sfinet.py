import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fgvc_lightning import SFINet
from fgvc_lightning.errors import UserError
from fgvc_lightning.methods.sfinet import functional
from fgvc_lightning.methods.sfinet.network import Reconstitution
from tests.models import photos, shaken, small, total_loss
from tests.reference import sfinet as reference
from tests.reference.common import assert_agrees

seeded = settings(deadline=None, derandomize=True, max_examples=40, database=None)


@seeded
@given(seed=st.integers(0, 2**31), size=st.integers(1, 9), k=st.integers(1, 6))
def test_the_ambiguity_map_equals_the_one_from_whole_class_maps(seed, size, k):
    torch.manual_seed(seed)
    tokens, weight, bias = (
        torch.randn(s).double() for s in ((3, size, 5), (6, 5), (6,))
    )

    actual = functional.ambiguity_map(
        tokens, weight, bias, k=k, beta_high=1.2, beta_low=0.8
    )

    expected = [reference.ambiguity(x @ weight.T + bias, k, 1.2, 0.8) for x in tokens]
    torch.testing.assert_close(actual, torch.stack(expected))


@seeded
@given(
    size=st.integers(1, 50), gammas=st.tuples(st.floats(0, 0.99), st.floats(0, 0.99))
)
def test_ambiguous_tokens_always_go_even_when_they_score_best(size, gammas):
    gamma1, gamma2 = sorted(gammas)
    score = -torch.rand(2, size, generator=torch.Generator().manual_seed(size))

    ambiguous = functional.ambiguous_tokens(score, gamma1=gamma1)
    kept = functional.kept_tokens(score, ambiguous, gamma2=gamma2)

    assert kept.shape[1] == max(1, round((1 - gamma2) * size))
    assert not ambiguous.gather(1, kept).any()
    assert (kept.diff() > 0).all()


@pytest.mark.parametrize(
    "options",
    [
        {"as_printed": True, "gcn_depth": 2},
        {},
        {"k": 1, "gamma1": 0.3, "gamma2": 0.3, "gcn_depth": 3},
        {"k": 6, "noise_score": "max", "heads": 2, "beta_low": 0.1},
        {"use_sir": False},
        {"use_sir": False, "sum_stages": False},
        {"use_sir": False, "use_noise_filter": False},
    ],
    ids=str,
)
def test_outputs_losses_and_gradients_match_the_printed_equations(options):
    assert_agrees(
        shaken(small(SFINet, size=96, **options)), reference.run, *photos(3, 96)
    )


def test_the_total_is_equation_14():
    model, (images, labels) = small(SFINet), photos(3)

    terms = reference.run(model, model.backbone(images), labels)[1]

    expected = 3 * terms["filter"] + terms["classification"]
    torch.testing.assert_close(total_loss(model, images, labels), expected)


@pytest.mark.parametrize(
    "change", [{"gamma1": 0.15}, {"gamma2": 0.3}, {"k": 2}, {"beta_low": 0.5}]
)
def test_each_filter_setting_changes_the_output(change):
    images = photos(4)[0]

    assert not torch.allclose(small(SFINet)(images), small(SFINet, **change)(images))


def test_a_random_mask_varies_in_training_and_is_fixed_for_scoring():
    model, images = small(SFINet, noise_score="random"), photos(3)[0]

    assert not torch.allclose(model(images), model(images))
    torch.testing.assert_close(model.eval()(images)[2:], model(images[2:]))


def test_the_adjacency_gets_a_gradient_above_rank_one():
    model = small(SFINet)

    total_loss(model, *photos(4)).backward()

    assert torch.linalg.matrix_rank(model.head.sir.graph[0].edges.grad) > 10


def test_an_adjacency_too_large_is_refused_with_its_size():
    with pytest.raises(
        UserError, match=r"40,000 tokens, whose adjacency needs 6\.0 GiB"
    ):
        Reconstitution([8], [40_000], 5, width=8, heads=1, depth=1)
