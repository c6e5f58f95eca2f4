# IDNet+ on a trained detector: phase 2 alone. `mmdet-idnet retrofit` reads this too.
_base_ = './idnet-plus.py'

retrofit_test_cfg = dict(_base_.idnet_plus_test_cfg, max_candidates=1000)

two_phase = _base_.idnet_plus_hooks.two_phase
# Two images make an update. One at a time, they need no padding to a common size.
two_phase.update(rin_begin=0, data=dict(batch_size=1), optim_wrapper=dict(accumulative_counts=2))

# Top-level settings, which replace the detector's own: `globals().update(_base_.retrofit_run)`.
retrofit_run = dict(
    custom_imports=dict(imports=['mmdet_idnet']),
    custom_hooks=[],  # they belong to the detector's schedule
    model_wrapper_cfg=dict(type='PhasedDataParallel'),
    train_cfg=dict(_delete_=True, type='IterBasedTrainLoop', max_iters=60_000, val_begin=60_000),
    default_hooks=dict(
        two_phase=two_phase,
        preflight=dict(type='PreflightHook'),
        fast_resume=dict(type='FastResumeHook'),
        checkpoint=dict(
            _delete_=True, type='CheckpointHook', by_epoch=False, interval=250, max_keep_ckpts=2
        ),
        logger=dict(_delete_=True, type='LoggerHook', interval=50, log_metric_by_epoch=False),
    ),
    log_processor=dict(_delete_=True, type='LogProcessor', window_size=50, by_epoch=False),
    randomness=dict(seed=0),
    resume=False,
)
del two_phase
