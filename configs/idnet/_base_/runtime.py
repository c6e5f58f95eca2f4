_base_ = 'mmdet::_base_/default_runtime.py'

custom_imports = dict(imports=['mmdet_idnet'])
model_wrapper_cfg = dict(type='PhasedDataParallel')
# Not custom_hooks: a list is replaced by inheritance, where a dict is merged.
default_hooks = dict(preflight=dict(type='PreflightHook'), fast_resume=dict(type='FastResumeHook'))
