"""Says how a model's input is made, in a few numbers that need no MMDetection."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_IDLE = ('LoadAnnotations', 'PackDetInputs')
_PLAIN_LOADING = dict(color_type='color', imdecode_backend='cv2')


def _name(step: Mapping) -> str:
    return step['type'].rpartition('.')[2]


def _is_plain(steps: Sequence[Mapping]) -> bool:
    """Whether it loads a colour image, may resize it, may pad it, and does nothing else."""
    load, *rest = steps
    names = [_name(step) for step in rest]
    return (
        _name(load) == 'LoadImageFromFile'
        and all(load.get(key, value) == value for key, value in _PLAIN_LOADING.items())
        and names == [name for name in ('Resize', 'Pad') if name in names]
        and all(step.get('scale') or step.get('scale_factor', 1) == 1 for step in rest)
        and all(step.get('interpolation', 'bilinear') == 'bilinear' for step in rest)
    )


def preprocessing_of(pipeline: Sequence[Mapping], preprocessor: Any) -> dict:
    """docs/deployment.md explains the keys. An unusual pipeline gets no `scale` and no `fill`."""
    steps = [dict(step) for step in pipeline if _name(step) not in _IDLE]
    mean, std = (
        getattr(preprocessor, name).flatten().tolist()
        if preprocessor._enable_normalize
        else [usual]
        for name, usual in (('mean', 0.0), ('std', 1.0))
    )
    to_rgb, multiple = bool(preprocessor._channel_conversion), preprocessor.pad_size_divisor
    always = dict(pipeline=steps, to_rgb=to_rgb, mean=mean, std=std)
    if not _is_plain(steps):
        return dict(always, multiple=multiple, pad_value=preprocessor.pad_value)
    named = {_name(step): step for step in steps}
    resize, pad = named.get('Resize', {}), named.get('Pad')
    scale = np.broadcast_to(resize['scale'], 2).tolist() if resize.get('scale') else None
    least, fill = [0, 0], [preprocessor.pad_value]
    if pad is not None:
        grey = pad.get('pad_val', 0)
        grey = np.broadcast_to(grey['img'] if isinstance(grey, Mapping) else grey, 3)
        fill = ((grey[:: -1 if to_rgb else 1] - mean) / std).tolist()
        least = pad.get('size') or [max(scale or least) * pad.get('pad_to_square', False)] * 2
        multiple = math.lcm(multiple, pad.get('size_divisor') or 1)
    keep_ratio = resize.get('keep_ratio', False) or scale is None
    return dict(
        always, scale=scale, keep_ratio=keep_ratio, min_size=least, multiple=multiple, fill=fill
    )
