"""The second look's answers: for a candidate's own object, and for a partner beside it."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

PARTNER = 'partner_'  # before the name of a column
MIN_PARTNER_LOGIT = -3.5  # a quality of 3%. Most candidates stay under it, and offer no partner


class Readout(nn.Linear):
    """A quality logit, a box and an embedding. It starts out near the box head's own answer."""

    def __init__(self, channels: int, embed_channels: int) -> None:
        super().__init__(channels, 5 + embed_channels)
        with torch.no_grad():
            self.weight[:5] *= 0.05
            self.bias[:5] = 0

    def forward(self, x: Tensor, boxes: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        out = super().forward(x).float()
        # Each side moves by less than half the box, so a box never turns inside out.
        shift = 0.45 * torch.tanh(out[:, 1:5] / 4.5) * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
        return logits / 2 - 1 + out[:, 0], boxes + shift, out[:, 5:]


class PartnerReadout(nn.Module):
    """The same for a second object. The box head said nothing of it, so it starts out unlikely."""

    def __init__(self, channels: int, embed_channels: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(channels, channels)
        self.readout = Readout(channels, embed_channels)

    def forward(self, x: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.readout(self.hidden(x).relu(), boxes, torch.full_like(boxes[:, 0], -4.0))


def doubled(columns: Mapping[str, Tensor], rows: Tensor | slice, dim: int = 0) -> dict[str, Tensor]:
    """Each column, followed along `dim` by those `rows` of the partners. A partner has its
    candidate's value where it has none of its own, as of the label."""
    return {
        key: torch.cat([own, columns.get(PARTNER + key, own)[rows]], dim)
        for key, own in columns.items()
        if not key.startswith(PARTNER)
    }


def with_partners(columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One image's candidates, and after them the partners that they offer, if any."""
    if 'partner_offered' not in columns:
        return dict(columns)
    return doubled(columns, columns['partner_offered'].nonzero()[:, 0])
