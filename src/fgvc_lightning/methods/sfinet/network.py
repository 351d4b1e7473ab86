"""SFI-Net's layers. B: batch, S: tokens, C: channels, N: classes, D: head width."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fgvc_lightning.backbones.attention import attention
from fgvc_lightning.backbones.kernels import linear
from fgvc_lightning.backbones.tokens import RandomScores, fixed_scores, take_tokens
from fgvc_lightning.backbones.tracing import StageShape
from fgvc_lightning.errors import require
from fgvc_lightning.methods.sfinet import functional

# The adjacency is S × S: 1 GiB at this size, before its gradient and momentum.
MAX_GRAPH_TOKENS = 16_384


@dataclass(frozen=True)
class FilterSettings:
    k: int
    beta_high: float
    beta_low: float
    gamma1: float
    gamma2: float
    noise_score: Literal["mean", "max", "random"]
    as_printed: bool = False


class Selection(NamedTuple):
    ambiguity: Tensor  # (B, S)
    ambiguous: Tensor  # (B, S), boolean
    kept: Tensor  # (B, S'), positions


class Output(NamedTuple):
    logits: Tensor  # (B, N)
    stage_logits: list[Tensor]  # (B, N) each: `pred(z)` in Eq. (7)


class FeatureFilter(nn.Module):
    """One stage's class layer, with the ambiguity and noise filters built on it."""

    fixed_noise: Tensor

    def __init__(
        self, shape: StageShape, num_classes: int, settings: FilterSettings
    ) -> None:
        super().__init__()
        self.settings = settings
        self.classifier = nn.Linear(shape.channels, num_classes)
        if settings.noise_score == "random":
            self.register_buffer("fixed_noise", fixed_scores(shape.tokens))
            self.random_scores = RandomScores()

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the `(B, S', C)` kept tokens and their `(B, N)` logits, Eq. (6)."""
        selection = self.select(tokens)
        if self.settings.as_printed:  # Eq. (5)
            tokens = tokens.masked_fill(selection.ambiguous[..., None], 0)
        kept = take_tokens(tokens, selection.kept)
        return kept, self.classifier(kept.mean(1))

    def select(self, tokens: Tensor) -> Selection:
        """Rank the tokens at full precision; 16 bits would tie many of them."""
        settings = self.settings
        weight, bias = self.classifier.weight.detach(), self.classifier.bias.detach()
        tokens = tokens.detach().to(weight.dtype)
        # Meta tensors are used to count the GMAC.
        device = "cpu" if tokens.is_meta else tokens.device.type
        with torch.autocast(device, enabled=False):
            ambiguity = functional.ambiguity_map(
                tokens,
                weight,
                bias,
                k=settings.k,
                beta_high=settings.beta_high,
                beta_low=settings.beta_low,
            )
            score = self._noise_score(tokens, weight, bias)
        ambiguous = functional.ambiguous_tokens(ambiguity, gamma1=settings.gamma1)
        # As printed, an ambiguous token scores zero, and may yet be kept.
        zeroed = 0.0 if settings.as_printed else -torch.inf
        kept = functional.kept_tokens(
            score, ambiguous, gamma2=settings.gamma2, zeroed=zeroed
        )
        return Selection(ambiguity, ambiguous, kept)

    def _noise_score(self, tokens: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if self.settings.noise_score == "mean":
            return functional.mean_class_score(tokens, weight, bias)
        if self.settings.noise_score == "max":
            return linear(tokens, weight, bias).amax(-1)
        return self.random_scores(
            self.fixed_noise, tokens.shape[0], training=self.training
        )


class Reassembly(nn.Module):
    """Eq. (8): each token plus its two neighbours, weighted channel by channel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Starts as the identity, which is this layer's residual path.
        self.weight = nn.Parameter(torch.tensor([[0.0], [1.0], [0.0]]).repeat(1, width))

    def forward(self, tokens: Tensor) -> Tensor:
        padded = F.pad(tokens, (0, 0, 1, 1))
        before, here, after = self.weight.to(tokens.dtype)
        return before * padded[:, :-2] + here * tokens + after * padded[:, 2:]


class TalkingHeads(nn.Module):
    """Eqs. (9)-(12): attention in each head, then a learnt mix of their outputs."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Parameter(torch.eye(heads))  # The paper's U.

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.mix.shape[0]
        query, key, value = (
            self.qkv(tokens).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        )
        attended = attention(query, key, value)  # (B, H, S, D / H)
        return torch.einsum("gh,bhsd->bsgd", self.mix, attended).flatten(2)


class GraphLayer(nn.Module):
    """Eq. (13), with Ad = I + edges / √S.

    A constant Ad would stay rank one, since the mean that follows gives each of its
    rows the same gradient. The scale keeps a step of S edges from swamping a node.
    """

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.scale = tokens**-0.5
        self.edges = nn.Parameter(torch.full((tokens, tokens), 0.1 * self.scale))
        self.linear = nn.Linear(width, width, bias=False)

    def forward(self, nodes: Tensor) -> Tensor:
        messages = linear(nodes.mT, self.edges).mT
        return F.gelu(self.linear(nodes + self.scale * messages))


class Reconstitution(nn.Module):
    """The SIR module: the kept tokens to a `(B, N)` correction of the logits."""

    def __init__(
        self,
        channels: list[int],
        counts: list[int],
        num_classes: int,
        *,
        width: int,
        heads: int,
        depth: int,
    ) -> None:
        super().__init__()
        total = sum(counts)
        require(
            total <= MAX_GRAPH_TOKENS,
            f"SFI-Net's graph would join {total:,} tokens, whose adjacency needs "
            f"{4 * total**2 / 2**30:.1f} GiB a layer; the limit is "
            f"{MAX_GRAPH_TOKENS:,} tokens, so lower data.image_size",
        )
        self.counts = counts
        self.projections = nn.ModuleList(nn.Linear(size, width) for size in channels)
        self.reassembly = Reassembly(width)
        self.attention_norm = nn.LayerNorm(width)
        self.attention = TalkingHeads(width, heads)
        # In this order, the layers that all depths have start from the same weights.
        self.graph = nn.ModuleList([GraphLayer(total, width)][:depth])
        self.classifier = nn.Linear(width, num_classes)
        self.graph.extend(GraphLayer(total, width) for _ in range(depth - 1))
        with torch.no_grad():
            self.classifier.weight *= 0.1  # The correction starts small.

    def forward(self, stages: list[Tensor]) -> Tensor:
        pairs = zip(self.projections, stages, strict=True)
        tokens = self.reassembly(torch.cat([layer(kept) for layer, kept in pairs], 1))
        tokens = tokens + self.attention(self.attention_norm(tokens))
        for layer in self.graph:
            tokens = tokens + layer(tokens)
        # Stages count equally, or the many shallow tokens would drown the deep ones.
        means = [stage.mean(1) for stage in tokens.split(self.counts, 1)]
        return self.classifier(torch.stack(means).mean(0))


class PrintedReconstitution(Reconstitution):
    """Eqs. (8)-(13) as they stand: no residual path, norm or stage weights."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        del self.attention_norm
        with torch.no_grad():
            self.classifier.weight *= 10
            self.reassembly.weight.uniform_(-(3**-0.5), 3**-0.5)  # As in a convolution.
            for layer in self.graph:
                # All of Ad is learnt, from one fixed value: the mean over the nodes.
                cast(GraphLayer, layer).edges.fill_(1 / sum(self.counts))

    def forward(self, stages: list[Tensor]) -> Tensor:
        pairs = zip(self.projections, stages, strict=True)
        tokens = self.reassembly(torch.cat([layer(kept) for layer, kept in pairs], 1))
        tokens = self.attention(tokens)
        for layer in cast(list[GraphLayer], self.graph):
            tokens = F.gelu(layer.linear(linear(tokens.mT, layer.edges).mT))
        return self.classifier(tokens.mean(1))


class SFINetHead(nn.Module):
    """Both filters on every stage, then the SIR module if there is one."""

    def __init__(
        self,
        filters: list[FeatureFilter],
        sir: Reconstitution | None,
        *,
        sum_stages: bool,
    ) -> None:
        super().__init__()
        self.filters = nn.ModuleList(filters)
        self.sir, self.sum_stages = sir, sum_stages

    def forward(self, stages: list[Tensor]) -> Output:
        filtered = [layer(x) for layer, x in zip(self.filters, stages, strict=True)]
        stage_logits = [logits for _, logits in filtered]
        if self.sir is None:
            used = stage_logits if self.sum_stages else stage_logits[-1:]
            return Output(torch.stack(used).sum(0), stage_logits)
        logits = self.sir([kept for kept, _ in filtered])
        if isinstance(self.sir, PrintedReconstitution):
            return Output(logits, stage_logits)
        # A residual path round the whole module, which starts from random weights.
        return Output(stage_logits[-1] + logits, stage_logits)
