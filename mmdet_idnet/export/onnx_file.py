"""Traces a model under MMDeploy's rewriters, and joins the two graphs into one ONNX model."""

import inspect
import io
from collections.abc import Sequence

import onnx
import onnx.parser
import torch
from mmdeploy.mmcv.ops import ONNXNMSop
from onnx import helper
from torch import Tensor, nn

from ..models import IDNet
from .graph import Detect, Trunk
from .rewriters import rewriters
from .selector import PLACEHOLDER, SEARCH

OPSET = 17  # the first with LayerNormalization
_FREE = {0: 'batch', 2: 'height', 3: 'width'}
# The rewriters need torch's tracing exporter, which newer releases use only when asked to.
_TRACING = {'dynamo': False} if 'dynamo' in inspect.signature(torch.onnx.export).parameters else {}


def _suppress(boxes: Tensor, scores: Tensor, iou: float, most: int) -> Tensor:
    """Scores of 0 are left out."""
    return ONNXNMSop.apply(boxes[None], scores[None, None], most, iou, 0.0)[:, 2]


def trace(
    module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], axes: dict[str, dict]
) -> onnx.ModelProto:
    """`axes` names the free axes of each input."""
    names = dict(input_names=list(inputs), output_names=list(outputs))
    settings = dict(names, dynamic_axes=axes, opset_version=OPSET, autograd_inlining=False)
    file = io.BytesIO()
    with rewriters(settings), torch.no_grad():
        torch.onnx.export(module.eval(), tuple(inputs.values()), file, **settings, **_TRACING)
    traced = onnx.load_from_string(file.getvalue())
    nodes = [new for node in traced.graph.node for new in _spelt_out(node)]
    del traced.graph.node[:], traced.opset_import[1:]
    traced.graph.node.extend(nodes)
    return traced


def _spelt_out(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    if node.op_type != PLACEHOLDER:
        return [node]
    search = onnx.parser.parse_graph(SEARCH)
    _rename(search, 'search/')
    entries = ([outer, inner.name] for outer, inner in zip(node.input, search.input))
    exits = ([inner.name, outer] for inner, outer in zip(search.output, node.output))
    before, after = (
        [helper.make_node('Identity', [source], [target]) for source, target in pairs]
        for pairs in (entries, exits)
    )
    return [*before, *search.node, *after]


def _rename(graph: onnx.GraphProto, prefix: str) -> None:
    """A graph inside another may repeat none of its names."""
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node):
        value.name = value.name and prefix + value.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                _rename(attribute.g, prefix)


def onnx_model(model: IDNet, example: Tensor, metadata: dict[str, str]) -> onnx.ModelProto:
    """The trunk runs on the whole batch. The rest runs on each image, as the body of a Scan,
    since each has its own number of candidates. `example` is a batch of one."""
    trunk = Trunk(model)
    detect = Detect(trunk, _suppress)
    with torch.no_grad():
        # Copies, since a map that is listed twice would be traced as one input.
        maps = {f'map{number}': level[0].clone() for number, level in enumerate(trunk(example))}
    whole = trace(trunk, dict(input=example), list(maps), dict(input=_FREE))
    one_image = dict(input=example[0], **maps)
    axes = {name: {1: f'{name}_height', 2: f'{name}_width'} for name in one_image}
    body = trace(detect, one_image, ['dets', 'labels'], axes).graph
    scanned = [value.name for value in body.input]
    _rename(body, 'image/')
    graph, kinds = whole.graph, onnx.TensorProto
    shapes = {'dets': (kinds.FLOAT, [detect.rows, 5]), 'labels': (kinds.INT64, [detect.rows])}
    del graph.output[:]
    for output, (name, (kind, shape)) in zip(body.output, shapes.items()):
        output.CopyFrom(helper.make_tensor_value_info(output.name, kind, shape))
        graph.output.append(helper.make_tensor_value_info(name, kind, ['batch', *shape]))
    scan: dict = dict(body=body, num_scan_inputs=len(scanned))
    graph.node.append(helper.make_node('Scan', scanned, list(shapes), **scan))
    helper.set_model_props(whole, metadata)
    onnx.checker.check_model(whole)
    return whole
