"""What every region identification network shares."""

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from ...errors import InputError


class BaseRIN(BaseModule):
    """Built with the detector's `shapes` and `num_classes`, beside its own settings.

    Called as `rin(features, candidates, image_shapes)`; returns each image's new candidates.
    """

    rescores = False  # whether it changes scores and boxes, which then help NMS too
    trained: Tensor

    def __init__(self, init_cfg: dict | None = None) -> None:
        super().__init__(init_cfg)
        # Saved with the weights, because inference runs no hooks and loads non-strictly.
        self.register_buffer('trained', torch.tensor(False))

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *rest: object) -> None:
        """A checkpoint of another RIN would load in part, with a warning: refuse it."""
        if state_dict.get(f'{prefix}trained', False):
            for key, own in self.state_dict().items():
                given = state_dict.get(prefix + key)
                if given is None or given.shape != own.shape:
                    raise InputError(
                        f"The checkpoint's RIN is not the config's {type(self).__name__}: "
                        f'{prefix}{key} is {"missing" if given is None else tuple(given.shape)}, '
                        f'where the config needs {tuple(own.shape)}. Use the config it was '
                        'trained with.'
                    )
        super()._load_from_state_dict(state_dict, prefix, *rest)


def crop(feature_map: Tensor, boxes: Tensor, stride: int, size: int, context: float = 1) -> Tensor:
    """Crop and resize: (N, channels * size * size) bilinear samples of one image's map.

    On a CPU this is many times faster than RoIAlign. `context` enlarges the boxes.
    """
    height, width = feature_map.shape[1:]
    steps = ((torch.arange(size, device=boxes.device) + 0.5) / size - 0.5) * context
    offsets = torch.cartesian_prod(steps, steps).flip(1)
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    points = centres + offsets[:, None] * sides
    grid = points * boxes.new_tensor([2 / (stride * width), 2 / (stride * height)]) - 1
    samples = F.grid_sample(feature_map[None].float(), grid[None], align_corners=False)[0]
    return samples.flatten(0, 1).T  # a view, which a linear layer reads with no copy
