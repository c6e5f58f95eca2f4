"""A loss at every pixel of the second look's coarse map.

Through the crops alone, the map hears from a few hundred boxes a step. Asking each pixel for the
object that it lies in teaches it much faster. Nothing of this runs at inference.
"""

import torch
import torch.nn.functional as F
from mmdet.models.losses.iou_loss import giou_loss
from torch import Tensor

from .masked import balance, taken, weighted_mean
from .targets import Targets

_SPREAD = 0.2  # of an object's bump, in sides of its box: it has faded at the box's edge
_MIN_BUMP = 0.2  # pixels under less do not learn the box
_CENTRE_WEIGHT = 0.2  # which makes the two parts about as large
_FEW_PIXELS = 10  # keeps the loss of a nearly empty image small
_OBJECTS_AT_ONCE = 128


def _nearest(points: Tensor, boxes: Tensor, least_side: float) -> tuple[Tensor, Tensor]:
    """(B, P) each point's highest bump, and whose it is."""
    least = points.new_full((len(boxes), len(points)), torch.inf)
    owner = torch.zeros_like(least, dtype=torch.long)
    for start in range(0, boxes.shape[1], _OBJECTS_AT_ONCE):
        low, high = boxes[:, None, start : start + _OBJECTS_AT_ONCE].split(2, 3)
        centres, sides = (low + high) / 2, (high - low).clamp(least_side)
        x, y = ((points[:, n, None] - centres[..., n]) / sides[..., n] for n in (0, 1))
        distance, index = (x * x + y * y).min(2)
        owner, least = torch.where(distance < least, start + index, owner), least.minimum(distance)
    return torch.exp(-least.clamp(max=2) / (2 * _SPREAD**2)) * (least < 2), owner


def dense_loss(outputs: Tensor, stride: int, targets: Targets) -> Tensor:
    """`outputs` (B, 4 + C, H, W) has the log distances to the sides, in two strides, and then each
    class's logit of a bump on the object's centre. The targets are `padded`."""
    rows, columns = (torch.arange(size, device=outputs.device) for size in outputs.shape[2:])
    points = (torch.cartesian_prod(rows, columns).flip(1) + 0.5) * stride
    distances, logits = outputs.float().flatten(2).mT.split([4, outputs.shape[1] - 4], 2)
    bump, owner = _nearest(points, targets.boxes, 2 * stride)
    inside = bump > _MIN_BUMP

    labels = taken(targets.labels, owner)[..., None]
    wanted = torch.zeros_like(logits).scatter(2, labels, bump[..., None])
    pixels = torch.cat([points - 0.5, points + 0.5], 1).expand(len(outputs), -1, -1)
    counts = (targets.counts(pixels) | inside)[..., None].float()
    centres = F.binary_cross_entropy_with_logits(logits, wanted, counts, reduction='none')
    centres = (centres.sum((1, 2)) / (bump.sum(1) + _FEW_PIXELS)).mean()

    reach = 2 * stride * distances.clamp(max=4).exp()
    boxes = torch.cat([points - reach[..., :2], points + reach[..., 2:]], 2)
    misfit = giou_loss(boxes, taken(targets.boxes, owner), reduction='none')
    fit = weighted_mean(misfit, bump * balance(owner, inside, targets.labels.shape[1]))
    return _CENTRE_WEIGHT * centres + fit
