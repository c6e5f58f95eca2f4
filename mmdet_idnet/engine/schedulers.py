"""Builds each phase's parameter schedulers."""

from collections.abc import Sequence

from mmengine.runner import Runner


def as_list(schedulers: Sequence[dict] | dict | None) -> list:
    return [schedulers] if isinstance(schedulers, dict) else list(schedulers or ())


def restart_schedulers(runner: Runner, configs: list[dict], epochs: int, steps: int) -> None:
    """New schedulers from the optimizer's initial settings, advanced by so much."""
    wrapper = runner.optim_wrapper
    for group in wrapper.param_groups:
        for key in [key for key in group if key.startswith('initial_')]:
            name = key.removeprefix('initial_')
            if name in group:
                group[name] = group[key]
    runner.param_schedulers = runner.build_param_scheduler(configs)
    for by_epoch, count in ((True, epochs), (False, steps)):
        for _ in range(count):
            for scheduler in runner.param_schedulers:
                if scheduler.by_epoch == by_epoch:
                    scheduler.step()


def in_steps(configs: list[dict], train_cfg: dict, epoch_length: int) -> list[dict]:
    """Schedulers that were written for the loop `train_cfg`, for an iteration loop."""
    epochs = train_cfg.get('max_epochs', 1)
    steps = train_cfg.get('max_iters', epochs * epoch_length)
    converted = []
    for config in configs:
        if not config.get('by_epoch', True):
            config = {'end': steps, **config}
        elif 'max_epochs' in train_cfg and 'Plateau' not in str(config['type']):
            config = {'end': epochs, **config, 'convert_to_iter_based': True}
        converted.append(config)
    return converted
