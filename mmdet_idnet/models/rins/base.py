"""What every region identification network shares."""

from typing import Any

import torch
from mmengine.model import BaseModule
from mmengine.structures import InstanceData
from torch import Tensor

from ...errors import InputError
from ..score_map import ScoreMap
from ..selection import HeadSettings


class BaseRIN(BaseModule):
    """Built with the detector's `shapes` and `num_classes`, beside its own settings.

    Called as `rin(features, candidates, image_shapes)`; returns each image's new candidates.
    """

    rescores = False  # whether it changes scores and boxes, which then help NMS too
    has_partners = False  # whether a candidate may give a second object too
    trained: Tensor

    def __init__(self, init_cfg: dict | None = None) -> None:
        super().__init__(init_cfg)
        # Saved with the weights, because inference runs no hooks and loads non-strictly.
        self.register_buffer('trained', torch.tensor(False))
        self.score_map = ScoreMap()
        self._last_read: tuple = (None, None, False)

    @property
    def is_trained(self) -> bool:
        """`trained` is read again only once it has changed: on a GPU, a reading is a transfer."""
        flag, (before, version, value) = self.trained, self._last_read
        if flag.is_inference():  # it has no version
            return bool(flag)
        if flag is not before or flag._version != version:
            value = bool(flag)
            self._last_read = flag, flag._version, value
        return value

    def gather(self, candidates: InstanceData, settings: HeadSettings) -> InstanceData:
        """What it will look at, out of one image's shortlist."""
        return candidates

    def spread(self, seen: InstanceData) -> InstanceData:
        """What selection gets, out of what it made of one image. This is on the CPU, so the number
        of rows may depend on their values."""
        return seen

    def for_loss(self, *inputs: object) -> Any:
        """As a call, in the form that its loss needs."""
        return self(*inputs)

    def misfit(self, state_dict: dict, prefix: str) -> str | None:
        """How a checkpoint's trained RIN differs from this one, if it has one and it does."""
        if not state_dict.get(f'{prefix}trained', False):
            return None
        for key, weight in [*self.named_parameters(), *self.named_buffers()]:
            given = state_dict.get(prefix + key)
            if given is None or given.shape != weight.shape:
                found = 'missing' if given is None else tuple(given.shape)
                return f'{prefix}{key} is {found}, where the config needs {tuple(weight.shape)}'
        return None

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *rest: object) -> None:
        """A checkpoint of another RIN would load in part, with a warning: refuse it."""
        if misfit := self.misfit(state_dict, prefix):
            raise InputError(
                f"The checkpoint's RIN is not the config's {type(self).__name__}: {misfit}. "
                'Use the config it was trained with.'
            )
        if f'{prefix}trained' in state_dict:
            self.score_map.clear()  # it belonged to the earlier weights
        super()._load_from_state_dict(state_dict, prefix, *rest)
