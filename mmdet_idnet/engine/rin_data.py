"""Phase 2's own batches, in place of those that the detector was trained on."""

import math
from typing import Any

from mmengine.dataset import pseudo_collate
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from ..datasets.augmentation import Augmentation
from ..datasets.batches import Batching
from ..datasets.pipelines import inference_pipeline, mirrors_images
from ..datasets.rin_images import RinImages
from ..errors import InputError, blaming
from .feeds import EpochFeed, IterationFeed
from .runner_state import by_epoch, unwrapped


class RinData:
    """The `data` of a TwoPhaseHook.

    Args:
        batch_size: images a step on each device. By default, as many as in phase 1.
        flip: by default, images are mirrored only if phase 1 mirrors them too.
        augmentation: the other settings of `Augmentation`.
    """

    def __init__(
        self,
        runner: Runner,
        batch_size: int | None = None,
        flip: bool | None = None,
        **augmentation: Any,
    ) -> None:
        loader_cfg = runner.cfg.train_dataloader
        usual = Batching.on(unwrapped(runner).data_preprocessor.device).workers
        self.runner, self.workers = runner, loader_cfg.get('num_workers', usual)
        self.batch_size = loader_cfg.get('batch_size', 1) if batch_size is None else batch_size
        if self.batch_size < 1:
            raise InputError(f'TwoPhaseHook.data.batch_size must be at least 1, not {batch_size}')
        with blaming('TwoPhaseHook.data'):
            flip = mirrors_images(loader_cfg) if flip is None else flip
            changes = Augmentation(flip=flip, **augmentation)
        stride = math.lcm(*(shape.stride for shape in unwrapped(runner).shapes))
        dataset = runner.train_dataloader.dataset
        self.images = RinImages(dataset, inference_pipeline(runner.cfg), changes, stride)

    def _batches(self, first_step: int, steps: int) -> DataLoader:
        size, rank, ranks = self.batch_size, self.runner.rank, self.runner.world_size
        starts = ((step * ranks + rank) * size for step in range(first_step, first_step + steps))
        draws = self.images.draws(self.runner.seed, (range(s, s + size) for s in starts))
        return DataLoader(
            self.images, batch_sampler=draws, num_workers=self.workers, collate_fn=pseudo_collate
        )

    def feed(self, begin: int, finished: int = 0) -> None:
        """Take the loop over. Phase 2 begins at step `begin`, and the loop skips `finished`."""
        runner, loop = self.runner, self.runner.train_loop
        if not by_epoch(runner):
            loop.dataloader_iterator = IterationFeed(
                lambda: self._batches(runner.iter - begin, runner.max_iters - runner.iter), finished
            )
        elif not isinstance(loop.dataloader, EpochFeed):
            length = len(loop.dataloader)
            loop.dataloader = EpochFeed(
                loop.dataloader, lambda: self._batches(runner.iter - begin, length)
            )
