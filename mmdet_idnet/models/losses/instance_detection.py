"""The instance-aware detection (ID) loss, Eq. (5) to (7)."""

import torch
from mmdet.registry import MODELS
from mmdet.utils import InstanceList
from mmengine.structures import InstanceData
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from ...dpp import box_iou, log_det, log_normalizer, sum_kernel
from ...errors import InputError
from ...matching import best_match, same_class_iou
from ..candidates import moved
from .targets import Targets


def representatives(iou: Tensor, min_iou: float) -> Tensor:
    """The candidates (rows of `iou`) that the Hungarian algorithm gives to the true boxes.

    Only pairs over `min_iou` count, so that a true box with no candidate of its own does not make
    a second representative of its neighbour's.
    """
    gains = (iou * (iou > min_iou)).cpu().numpy()
    rows, columns = linear_sum_assignment(gains, maximize=True)
    return torch.as_tensor(rows[gains[rows, columns] > 0], device=iou.device)


def subset_loss(kernel: Tensor, subset: Tensor, jitter: float) -> Tensor:
    """-log P(subset) = -log det(L_subset) + log det(L + I), Eq. (5)."""
    return log_normalizer(kernel) - log_det(kernel[subset][:, subset], jitter)


@MODELS.register_module()
class InstanceDetectionLoss(nn.Module):
    """Makes embeddings alike on one object and unlike on different ones. q is 1.

    Args:
        identity_weight: lambda of the sum kernel.
        min_iou: a candidate takes part if it overlaps a true box of its class by more than this.
        max_objects, max_candidates: bound the cost. A larger crowd contributes the objects
            nearest to a random one, and a random few of their candidates.
        jitter: added to the diagonal of L_rep, which two like representatives make singular.
    """

    def __init__(
        self,
        identity_weight: float = 0.6,
        min_iou: float = 0.7,
        max_objects: int = 32,
        max_candidates: int = 128,
        jitter: float = 1e-3,
        loss_weight: float = 0.01,
    ) -> None:
        super().__init__()
        if max_candidates < max_objects:
            raise InputError('max_candidates must be at least max_objects')
        self.kernel = sum_kernel(identity_weight, across_classes=1.0)
        self.min_iou, self.max_objects, self.max_candidates = min_iou, max_objects, max_candidates
        self.jitter, self.loss_weight = jitter, loss_weight

    def sample(self, candidates: InstanceData, targets: Targets) -> InstanceData:
        """Y_s. A true box joins it when no candidate stands for it."""
        boxes, labels = targets.boxes, targets.labels
        if len(boxes) > self.max_objects:
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            distances = (centres - centres[torch.randint(len(boxes), ())]).norm(dim=1)
            nearest = distances.topk(self.max_objects, largest=False).indices
            boxes, labels = boxes[nearest], labels[nearest]
        iou = same_class_iou(candidates.bboxes, candidates.labels, boxes, labels)
        closest, owner = best_match(iou)
        near = closest > self.min_iou
        uncovered = torch.bincount(owner[near], minlength=len(boxes)) == 0

        priority = torch.rand_like(closest)
        priority[representatives(iou, self.min_iou)] = 1
        rows = near.nonzero()[:, 0]
        room = self.max_candidates - int(uncovered.sum())
        rows = rows[priority[rows].argsort(descending=True)[:room]]
        return InstanceData(
            bboxes=torch.cat([candidates.bboxes[rows], boxes[uncovered]]),
            labels=torch.cat([candidates.labels[rows], labels[uncovered]]),
            scores=torch.cat([candidates.scores[rows], torch.ones_like(boxes[uncovered, 0])]),
        )

    def forward(
        self, outputs: InstanceList, targets: list[Targets], max_num: int
    ) -> dict[str, Tensor]:
        """On the CPU, where the Hungarian algorithm runs."""
        losses = list(map(self._of_image, moved(outputs, 'cpu'), targets))
        means = {key: torch.stack([image[key] for image in losses]).mean() for key in losses[0]}
        return {key: value.to(outputs[0].bboxes.device) for key, value in means.items()}

    def _of_image(self, outputs: InstanceData, targets: Targets) -> dict[str, Tensor]:
        boxes, labels = outputs.bboxes, outputs.labels
        kernel = self.kernel.matrix(boxes, labels, outputs.embeddings)
        iou = box_iou(boxes, targets.boxes)
        overall = subset_loss(kernel, representatives(iou, self.min_iou), self.jitter)
        within, classes = kernel.sum() * 0, labels.unique().tolist()
        for label in classes:
            rows = labels == label
            chosen = representatives(iou[rows][:, targets.labels == label], self.min_iou)
            within = within + subset_loss(kernel[rows][:, rows], chosen, self.jitter) / len(classes)
        return dict(
            loss_id_all=self.loss_weight * overall.float(),
            loss_id_class=self.loss_weight * within.float(),
        )
