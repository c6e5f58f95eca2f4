"""Resumes an iteration loop without loading every earlier batch again."""

import collections
import itertools

from mmengine.dataset import InfiniteSampler
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import IterBasedTrainLoop, Runner


@HOOKS.register_module()
class FastResumeHook(Hook):
    """MMEngine 0.10.7 draws and drops one batch per finished iteration: hours, on a long run.

    This advances the sampler, and gives the loop placeholders to drop.
    """

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        if not isinstance(loop, IterBasedTrainLoop) or hasattr(
            loop.dataloader_iterator, 'skip_iter'
        ):
            return  # the maintained fork skips by itself
        batches = loop.dataloader.batch_sampler
        if loop.iter and isinstance(getattr(batches, 'sampler', None), InfiniteSampler):
            seen = itertools.islice(batches.sampler.indices, loop.iter * batches.batch_size)
            collections.deque(seen, maxlen=0)
            placeholders = itertools.repeat(None, loop.iter)
            loop.dataloader_iterator = itertools.chain(placeholders, loop.dataloader_iterator)
