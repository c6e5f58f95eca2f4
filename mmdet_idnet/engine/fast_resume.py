"""Resumes a run from its last whole checkpoint, without loading every earlier batch again."""

import itertools
import os
from pathlib import Path

from mmengine.dataset import InfiniteSampler
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import IterBasedTrainLoop, Runner
from torch.utils.data import DataLoader

from ..checkpoints import is_whole, periodic_checkpoints
from ..errors import InputError
from .feeds import LOOP_DROPS_BATCHES, IterationFeed
from .runner_state import is_training


@HOOKS.register_module()
class FastResumeHook(Hook):
    """MMEngine 0.10.7 draws and drops one batch per finished iteration: hours, on a long run."""

    def before_run(self, runner: Runner) -> None:
        """MMEngine trusts `last_checkpoint`, which a moved folder or a full disk makes wrong."""
        if not is_training(runner) or not runner._resume or runner._load_from is not None:
            return
        folder = Path(runner.work_dir)
        pointer, saved = folder / 'last_checkpoint', periodic_checkpoints(folder)
        named = os.fsdecode(pointer.read_bytes()).strip() if pointer.exists() else ''
        if '://' in named:
            return
        if named:  # it may have another name, or lie in the CheckpointHook's own folder
            saved = [folder / Path(named).name, *saved, Path(named)]
        whole = next(filter(is_whole, saved), None)
        if whole is not None:
            runner._load_from = str(whole)
        elif saved:
            raise InputError(
                f'{folder} has no whole checkpoint to resume from: {saved[0].name} is cut short '
                'or missing. Start again in another --work-dir.'
            )

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        if not isinstance(loop, IterBasedTrainLoop) or not loop.iter or not LOOP_DROPS_BATCHES:
            return
        sampler = getattr(loop.dataloader.batch_sampler, 'sampler', None)
        if isinstance(sampler, InfiniteSampler) and runner.cfg.get('train_dataloader'):
            loop.dataloader_iterator = IterationFeed(lambda: _remaining(runner), loop.iter)


def _remaining(runner: Runner) -> DataLoader:
    """From a new sampler: workers have drawn from the loop's already, and with another seed."""
    fresh = runner.build_dataloader(
        dict(runner.cfg.train_dataloader, dataset=runner.train_dataloader.dataset),
        runner.seed,
        runner.cfg.get('randomness', {}).get('diff_rank_seed', False),
    )
    kept = ('num_workers', 'collate_fn', 'pin_memory', 'worker_init_fn', 'multiprocessing_context')
    return DataLoader(
        fresh.dataset,
        batch_sampler=itertools.islice(fresh.batch_sampler, runner.iter, None),
        **{name: getattr(fresh, name) for name in kept},
    )
