"""HERBS's parts. B: batch, S: tokens, C: channels, N: classes, D: head width."""

import torch
from torch import Tensor, nn

from fgvc_lightning.backbones.tracing import StageShape
from fgvc_lightning.methods.herbs.folding import Computed, Deferred, DeferredSum
from fgvc_lightning.methods.herbs.resampling import Interpolation, TokenLinear

# The released code's 480 // 64, kept at every input size.
GRAPH_NODES = 7
BACKGROUND_LOGIT = -5.0


class Projection(nn.Module):
    """Two linear layers with a ReLU between them."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(channels, channels)
        self.output = nn.Linear(channels, width)

    def forward(self, tokens: Tensor) -> Tensor:
        # The layer returns a view; changed in place, its gradient is copied twice.
        return self.output(self.hidden(tokens).relu())

    def deferred(self, tokens: Computed | DeferredSum) -> Deferred:
        return Deferred(tokens.through(self.hidden).relu(), self.output)


class TokenClassifier(nn.Module):
    """Gives each of `(B, S, D)` tokens its own logits: the `(B, S, N)` class maps."""

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, width)
        self.norm = nn.BatchNorm1d(width)
        self.output = nn.Linear(width, num_classes)

    def start_as_background(self) -> None:
        """Begin where the dropped loss wants most tokens; the softmax is unmoved.

        From zero, that loss spends a short run lowering every logit, and does so
        through the features, which the labels need.
        """
        nn.init.constant_(self.output.bias, BACKGROUND_LOGIT)

    def forward(self, tokens: Computed | Deferred | DeferredSum) -> Tensor:
        hidden = tokens.through(self.hidden)
        normalised = self.norm(hidden.flatten(0, 1)).relu_()
        logits = self.output(normalised).unflatten(0, hidden.shape[:2])
        return _widened(logits)


class Shortcut(nn.Module):
    """One linear layer on the last stage, round both paths to every classifier.

    It is not in the paper. The classifiers lie too deep to start from a probe.
    """

    def __init__(self, shapes: list[StageShape], num_classes: int) -> None:
        super().__init__()
        self.layer = nn.Linear(shapes[-1].channels, num_classes)
        self.to_stages = nn.ModuleList(Interpolation(shapes[-1], s) for s in shapes)

    def forward(self, tokens: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return `(B, N)` logits, and `(B, S, N)` class maps on each stage's grid."""
        # Below zero, as the dropped loss wants them; no softmax changes.
        maps = _widened(self.layer(tokens)).log_softmax(-1)
        return maps.mean(1), [resample(maps) for resample in self.to_stages]


class Combiner(nn.Module):
    """One graph convolution that turns the `(B, K, D)` selected tokens into logits."""

    def __init__(self, tokens: int, width: int, num_classes: int) -> None:
        super().__init__()
        self.to_nodes = TokenLinear(tokens, GRAPH_NODES)
        self.query = nn.Linear(width, width // 4)
        self.key = nn.Linear(width, width // 4)
        self.adjacency = nn.Parameter((torch.eye(GRAPH_NODES) + 1) / 100)
        self.alpha = nn.Parameter(torch.zeros(1))
        self.message = nn.Linear(width, width)
        self.norm = nn.BatchNorm1d(width)
        self.to_one = nn.Linear(GRAPH_NODES, 1)
        self.dropout = nn.Dropout(0.1)
        self.output = nn.Linear(width, num_classes)

    @torch.no_grad()
    def start_as_average(self) -> None:
        """Begin near the mean of the tokens, which random signs would cancel."""
        self.to_nodes.weight.mul_(0.3).add_(1 / self.to_nodes.in_features)
        self.to_one.weight.fill_(1 / GRAPH_NODES)
        self.to_nodes.bias.zero_()
        self.to_one.bias.zero_()

    def forward(self, tokens: Tensor) -> Tensor:
        nodes = self.to_nodes(tokens)
        query, key = self.query(nodes).mean(-1), self.key(nodes).mean(-1)
        affinity = (query[:, :, None] - key[:, None, :]).tanh()
        mixed = self.message(nodes).mT @ (self.adjacency + self.alpha * affinity)
        pooled = self.to_one(self.norm(mixed)).squeeze(-1)  # (B, D)
        return _widened(self.output(self.dropout(pooled)))


def _widened(logits: Tensor) -> Tensor:
    return logits.float() if logits.element_size() < 4 else logits
