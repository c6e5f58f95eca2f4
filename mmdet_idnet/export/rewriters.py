"""Switches MMDeploy's rewriters on, also on a Python and a torch that are newer than it is."""

import importlib

import mmdeploy.mmcv  # noqa: F401  each of these imports registers rewriters
import mmdeploy.pytorch  # noqa: F401
import onnx
from mmdeploy.codebase.mmdet.deploy.object_detection import MMDetection
from mmdeploy.core import RewriterContext
from mmdeploy.core.rewriters import function_rewriter, rewriter_utils
from mmengine.config import Config
from torch.onnx import symbolic_opset9

_REWRITTEN = ('copy', 'torch', 'mmcv', 'mmdet', 'mmdeploy')


def rewriters(onnx_settings: dict) -> RewriterContext:
    """A context in which to call `torch.onnx.export` with these settings."""
    MMDetection.register_deploy_modules()
    # MMDeploy imports with `exec`, and then looks the name up with `eval`. Since Python 3.13 the
    # second does not see what the first did (PEP 667), so it needs the packages as globals.
    for module in (function_rewriter, rewriter_utils):
        vars(module).update({name: importlib.import_module(name) for name in _REWRITTEN})
    # Its RoIAlign imports this helper, which torch has dropped.
    vars(symbolic_opset9).setdefault(
        '_cast_Long', lambda graph, x, _: graph.op('Cast', x, to_i=onnx.TensorProto.INT64)
    )
    cfg = dict(
        onnx_config=dict(onnx_settings, type='onnx'), backend_config=dict(type='onnxruntime')
    )
    return RewriterContext(Config(cfg), backend='onnxruntime', opset=onnx_settings['opset_version'])
