"""Export torch modules to compact, standard ONNX graphs, and read their weights back."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir
import torch
from onnx import helper, numpy_helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from topcap_engine.common.arrays import Floats

OPSET_VERSION = 18  # the lowest that torch's exporter writes
_SCALE_SUFFIX = ".scale"
_FLOAT_SUFFIX = ".float"


def export_module(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    output_names: Sequence[str],
    *,
    extra_dynamic_axes: Mapping[str, int] | None = None,
    optimize: bool = False,
    include_weights: bool = True,
) -> onnx.ModelProto:
    """Export a module in float32.

    Args:
        module: The module, which is put in evaluation mode.
        inputs: An example of each input, by name. Axis 0 is dynamic, and must be longer than 1.
        output_names: The name of each output.
        extra_dynamic_axes: A second dynamic axis of some inputs, by name.
        optimize: Whether to fold constants, after which the weights lose the module's names.
        include_weights: If false, the tensors of the state dict are empty, for `serialize_graph`.
    """
    dynamic_shapes = [
        dict.fromkeys({0, (extra_dynamic_axes or {}).get(name, 0)}, torch.export.Dim.DYNAMIC)
        for name in inputs
    ]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # the exporter warns about its own internals
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(output_names),
            opset_version=OPSET_VERSION,
            dynamic_shapes=dynamic_shapes,
            optimize=optimize,
            verbose=False,
        )
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # its stack traces contain local paths
    if not include_weights:
        initializers = program.model.graph.initializers
        for name in initializers.keys() & module.state_dict().keys():
            initializers[name].const_value = onnx_ir.tensor(np.zeros(0, np.float32), name=name)
    return program.model_proto


def rename_weights(model: onnx.ModelProto, new_names: Mapping[str, str]) -> None:
    """Rename initializers, and every reference to them, in place."""
    for value in (*model.graph.initializer, *model.graph.value_info):
        value.name = new_names.get(value.name, value.name)
    _rename_node_inputs(model.graph, new_names)


def serialize_graph(template: onnx.ModelProto, weights: Mapping[str, Tensor]) -> bytes:
    """Serialize a copy of a graph from `export_module`, with `weights` quantized in it."""
    model = onnx.ModelProto()
    model.CopyFrom(template)
    _store_quantized_weights(model.graph, weights)
    return model.SerializeToString()


def export_encoder(
    module: nn.Module, image_size: int, *, optimize: bool = False, include_weights: bool = True
) -> onnx.ModelProto:
    """Export a photo encoder that maps uint8 (photos, size, size, 3) to vectors and grids."""
    pixels = torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8)
    # The prefix "0." keeps a buffer such as `mean` from colliding with a generated node name.
    return export_module(
        nn.Sequential(module),
        {"pixels": pixels},
        ["vectors", "grids"],
        optimize=optimize,
        include_weights=include_weights,
    )


def serialize_encoder(module: nn.Module, image_size: int) -> bytes:
    """Return the quantized graph of a photo encoder, as a bundle stores it."""
    template = export_encoder(module, image_size, include_weights=False)
    return serialize_graph(template, nn.Sequential(module).state_dict())


def read_graph_weights(graph: bytes) -> dict[str, Floats]:
    """Return the dequantized weights of a graph from `serialize_graph`, by their stored names."""
    tensors = onnx.load_from_string(graph).graph.initializer
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
    return {
        name: array * arrays[name + _SCALE_SUFFIX][:, None] if array.dtype == np.int8 else array
        for name, array in arrays.items()
        if not name.endswith(_SCALE_SUFFIX)
    }


def _store_quantized_weights(graph: onnx.GraphProto, weights: Mapping[str, Tensor]) -> None:
    """Store each matrix as int8 with a scale for each row, and each convolution as float16.

    `weights` replace the initializers with their names. Protobuf frees no memory until the whole
    message is deleted, so they are never stored in float32.
    """
    scales, conversion_nodes = [], {}
    for tensor in graph.initializer:
        name = tensor.name
        array = weights[name].cpu().numpy() if name in weights else numpy_helper.to_array(tensor)
        scale_name, float_name = name + _SCALE_SUFFIX, name + _FLOAT_SUFFIX
        if array.dtype == np.float32 and array.ndim == 2:
            scale = np.abs(array).max(axis=1).clip(1e-8) / 127
            scales.append(numpy_helper.from_array(scale, scale_name))
            array = np.round(array / scale[:, None]).astype(np.int8)
            conversion_nodes[name] = helper.make_node(
                "DequantizeLinear", [name, scale_name], [float_name], axis=0
            )
        elif array.dtype == np.float32 and array.ndim == 4:
            array = array.astype(np.float16)
            conversion_nodes[name] = helper.make_node(
                "Cast", [name], [float_name], to=onnx.TensorProto.FLOAT
            )
        tensor.CopyFrom(numpy_helper.from_array(array, name))
    _rename_node_inputs(graph, {name: node.output[0] for name, node in conversion_nodes.items()})
    for node in conversion_nodes.values():
        graph.node.insert(0, node)
    graph.initializer.extend(scales)
    del graph.value_info[:]  # it still declares the weights as float32


def _rename_node_inputs(graph: onnx.GraphProto, new_names: Mapping[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
