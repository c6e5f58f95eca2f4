"""A loss at every pixel of the second look's coarse map.

Through the crops alone, the map hears from a few hundred boxes a step. Asking each pixel for the
object that it lies in teaches it much faster. Nothing of this runs at inference.
"""

import torch
import torch.nn.functional as F
from mmdet.models.losses.iou_loss import giou_loss
from torch import Tensor

from .targets import Targets, weighted_mean

_SPREAD = 0.2  # of an object's bump, in sides of its box: it has faded at the box's edge
_MIN_BUMP = 0.2  # pixels under less do not learn the box
_CENTRE_WEIGHT = 0.2  # which makes the two parts about as large
_FEW_PIXELS = 10  # keeps the loss of a nearly empty image small
_OBJECTS_AT_ONCE = 128


def _nearest(points: Tensor, boxes: Tensor, least_side: float) -> tuple[Tensor, Tensor]:
    """Each point's highest bump, and whose it is. With no boxes, every bump is 0."""
    least = points.new_full((len(points),), torch.inf)
    owner = torch.zeros_like(least, dtype=torch.long)
    for start in range(0, len(boxes), _OBJECTS_AT_ONCE):
        part = boxes[start : start + _OBJECTS_AT_ONCE]
        centres, sides = (part[:, :2] + part[:, 2:]) / 2, part[:, 2:] - part[:, :2]
        x, y = (
            ((points[:, n, None] - centres[:, n]) / sides[:, n].clamp(least_side)) for n in (0, 1)
        )
        distance, index = (x * x + y * y).min(1)
        owner, least = torch.where(distance < least, start + index, owner), least.minimum(distance)
    return torch.exp(-least.clamp(max=2) / (2 * _SPREAD**2)) * (least < 2), owner


def dense_loss(dense: tuple[Tensor, int], targets: Targets) -> Tensor:
    """`dense` is a (4 + C, H, W) map and its stride. The map has the log distances to the sides,
    in two strides, and then each class's logit of a bump on the object's centre."""
    outputs, stride = dense
    targets = Targets(*(part.to(outputs.device) for part in targets))
    rows, columns = (torch.arange(size, device=outputs.device) for size in outputs.shape[1:])
    points = (torch.cartesian_prod(rows, columns).flip(1) + 0.5) * stride
    distances, logits = outputs.float().flatten(1).T.split([4, len(outputs) - 4], 1)
    bump, owner = _nearest(points, targets.boxes, 2 * stride)
    inside = bump > _MIN_BUMP  # a mask, since a list of them would make a GPU wait

    labels = F.pad(targets.labels, (0, 1))[owner, None]
    wanted = torch.zeros_like(logits).scatter(1, labels, bump[:, None])
    counts = targets.counts(torch.cat([points - 0.5, points + 0.5], 1)) | inside
    centres = F.binary_cross_entropy_with_logits(
        logits, wanted, counts[:, None].float(), reduction='sum'
    )

    reach = 2 * stride * distances.clamp(max=4).exp()
    boxes = torch.cat([points - reach[:, :2], points + reach[:, 2:]], 1)
    misfit = giou_loss(boxes, F.pad(targets.boxes, (0, 0, 0, 1))[owner], reduction='none')
    pixels = bump.new_zeros(len(targets.boxes) + 1).index_add(0, owner, inside.float())
    fit = weighted_mean(misfit, bump * inside * pixels[owner].clamp(min=1).rsqrt())
    return _CENTRE_WEIGHT * centres / (bump.sum() + _FEW_PIXELS) + fit
