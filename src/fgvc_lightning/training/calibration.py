"""Temperature scaling: one number that makes confidences match accuracy."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.interpolate import make_interp_spline
from torch import Tensor

_COLDEST, _HOTTEST = 0.02, 50.0
_LOG_TEMPERATURES = np.linspace(np.log(_COLDEST / 10), np.log(_HOTTEST * 10), 64)
# At any log temperature, the weights that interpolate values known at those above.
_shares = make_interp_spline(_LOG_TEMPERATURES, np.eye(len(_LOG_TEMPERATURES)), k=5)


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Find the temperature that gives `(B, N)` logits their lowest cross-entropy.

    Each label keeps the weight (B + 1) / (B + 2), by Laplace's rule, and the other
    classes share the rest in proportion to their first probabilities. A small
    validation set with no error therefore does not drive confidences to 1.
    """
    count, classes = logits.shape
    doubt = 1 / (count + 2)
    truth = F.one_hot(labels, classes).bool()
    rivals = logits.masked_fill(truth, -torch.inf).softmax(-1)
    targets = (1 - doubt) * truth + doubt * rivals
    wanted = (targets * logits).sum()
    # The loss is convex in 1 / T, so its slope changes sign once.
    low, high = _COLDEST, _HOTTEST
    for _ in range(20):
        middle = (low * high) ** 0.5
        too_sure = ((logits / middle).softmax(-1) * logits).sum() > wanted
        low, high = (middle, high) if too_sure else (low, middle)
    return (low * high) ** 0.5


class Temperatures:
    """Gives each photo's probabilities at any temperature, without keeping its logits.

    All that they need is the softmax's normaliser, which is smooth in the temperature.
    So a pass keeps a few numbers a photo, however many classes there are.

    Args:
        summary: The `(B, 2 + temperatures)` rows that `summarise` made.
    """

    def __init__(self, summary: Tensor) -> None:
        values = summary.double().numpy()
        self.label, self.rival = values[:, 0], values[:, 1]
        self._normalisers = values[:, 2:]

    @staticmethod
    def summarise(logits: Tensor, labels: Tensor) -> Tensor:
        """The label's logit, its rivals' expected one, and the log normalisers."""
        logits = logits - logits.amax(-1, keepdim=True)
        rivals = logits.scatter(1, labels[:, None], -torch.inf).softmax(-1)
        scales = logits.new_tensor(np.exp(-_LOG_TEMPERATURES))
        sums = [
            (logits[:, None] * some[:, None]).clamp_(min=-80).exp_().sum(-1)
            for some in scales.split(
                max(2**18 // logits.numel(), 1)
            )  # Within the cache.
        ]
        normalisers = torch.cat(sums, 1).log()
        own = logits.gather(1, labels[:, None])
        return torch.cat([own, (rivals * logits).sum(-1, keepdim=True), normalisers], 1)

    def fit(self, photos: slice = slice(None)) -> float:
        """What `fit_temperature` finds for these photos."""
        doubt = 1 / (len(self.label[photos]) + 2)
        wanted = ((1 - doubt) * self.label + doubt * self.rival)[photos].mean()
        logs = np.linspace(np.log(_COLDEST), np.log(_HOTTEST), 20_000)
        mean = make_interp_spline(
            _LOG_TEMPERATURES, self._normalisers[photos].mean(0), k=5
        )
        losses = mean(logs) - wanted / np.exp(logs)
        return float(np.exp(logs[losses.argmin()]))

    def confidence(self, temperature: float) -> np.ndarray:
        return np.exp(-self._normaliser(temperature))

    def losses(self, temperature: float) -> np.ndarray:
        """Each photo's log-loss and Brier score, `(2, B)`."""
        normaliser = self._normaliser(temperature)
        log_loss = normaliser - self.label / temperature
        squares = np.exp(self._normaliser(temperature / 2) - 2 * normaliser)
        return np.stack([log_loss, squares - 2 * np.exp(-log_loss) + 1]).clip(0)

    def cross_fitted_losses(self) -> np.ndarray:
        """`losses`, with each half of the photos calibrated on the other half."""
        even, odd = slice(0, None, 2), slice(1, None, 2)
        if len(self.label) < 2:
            return self.losses(1)
        found = self.losses(self.fit(odd))
        found[:, odd] = self.losses(self.fit(even))[:, odd]
        return found

    def _normaliser(self, temperature: float) -> np.ndarray:
        place = np.log(temperature).clip(*_LOG_TEMPERATURES[[0, -1]])
        return (self._normalisers @ _shares(place)).clip(0)
