"""Rewrite a quantized transformer's linear layers as 1×1 convolutions.

Without VNNI, OpenVINO's int8 matrix product is no faster than its float32 one, while its int8
convolution is twice as fast. A convolution takes (batch, channels, 1, tokens), which the CPU plugin
stores channels last. With static shapes the transposes around it therefore copy nothing.
"""

from topcap_engine.common.telemetry import disable_telemetry

with disable_telemetry():
    import openvino as ov
    from openvino import opset13 as ops

_ELEMENTWISE_TYPES = ("Add", "Multiply", "Gelu", "FakeQuantize")


def replace_linear_layers(model: ov.Model) -> None:
    """Replace each product of (batch, tokens, channels) and constant weights, in place.

    The elementwise operations that follow one stay in the convolution's layout, so that the plugin
    fuses them into it and an MLP is not transposed between its two layers.
    """
    activations = {parameter.output(0) for parameter in model.get_parameters()}
    channels_first: dict[ov.Output, ov.Node] = {}  # keyed by the equivalent channels-last output
    for node in model.get_ordered_ops():
        if activations.isdisjoint(node.input_values()):
            continue
        activations.update(node.outputs())
        source, *constants = node.input_values()
        if not activations.isdisjoint(constants):
            continue
        if node.get_type_name() == "MatMul" and source.get_partial_shape().rank == 3:
            features = channels_first.get(source) or _transpose_to_channels_first(source)
            replacement = _build_convolution(node, features)
        elif node.get_type_name() in _ELEMENTWISE_TYPES and source in channels_first:
            replacement = _build_elementwise(node, channels_first[source])
        else:
            continue
        output = _transpose_to_channels_last(replacement).output(0)
        node.output(0).replace(output)
        activations.add(output)
        channels_first[output] = replacement
    model.validate_nodes_and_infer_types()


def shift_activations_to_unsigned(model: ov.Model) -> None:
    """Give each quantized input of a 1×1 convolution a range from zero, and add the offset back.

    The function is unchanged. With signed inputs, oneDNN repacks the weights in a scalar loop,
    which doubles the time to load a compiled model.
    """
    shifted_inputs: dict[ov.Output, ov.Node] = {}
    for node in model.get_ordered_ops():
        if node.get_type_name() != "Convolution":
            continue
        features, kernel = node.input_values()
        quantizer = features.get_node()
        if is_transposed := quantizer.get_type_name() == "Transpose":
            quantizer = quantizer.input_value(0).get_node().input_value(0).get_node()
        if quantizer.get_type_name() != "FakeQuantize" or kernel.get_shape()[2] != 1:
            continue
        source, low, high, output_low, output_high = quantizer.input_values()
        if features not in shifted_inputs:
            output_range = (ops.subtract(limit, output_low) for limit in (output_low, output_high))
            levels = quantizer.get_attributes()["levels"]
            shifted = ops.fake_quantize(source, low, high, *output_range, levels)
            shifted_inputs[features] = (
                _transpose_to_channels_first(shifted) if is_transposed else shifted
            )
        kernel_sums = ops.reshape(ops.reduce_sum(kernel, [1, 2, 3]), [1, -1, 1, 1], False)
        convolution = _convolve(shifted_inputs[features], kernel)
        node.output(0).replace(
            ops.add(convolution, ops.multiply(kernel_sums, output_low)).output(0)
        )


def _build_convolution(matmul: ov.Node, features: ov.Node) -> ov.Node:
    weights = matmul.input_value(1)
    if not matmul.get_attributes()["transpose_b"]:
        weights = ops.transpose(weights, [1, 0])
    return _convolve(features, ops.reshape(weights, [0, 0, 1, 1], special_zero=True))


def _convolve(features: ov.Node, kernel: ov.Node) -> ov.Node:
    return ops.convolution(
        features, kernel, strides=[1, 1], pads_begin=[0, 0], pads_end=[0, 0], dilations=[1, 1]
    )


def _build_elementwise(node: ov.Node, features: ov.Node) -> ov.Node:
    constants = [
        ops.reshape(value, [1, -1, 1, 1], special_zero=False) for value in node.input_values()[1:]
    ]
    match node.get_type_name():
        case "Add":
            return ops.add(features, *constants)
        case "Multiply":
            return ops.multiply(features, *constants)
        case "Gelu":
            # The tanh form differs by under 0.001, and makes the whole encoder 9% slower.
            return ops.gelu(features, "ERF")
        case _:
            return ops.fake_quantize(features, *constants, node.get_attributes()["levels"])


def _transpose_to_channels_first(tokens: ov.Output) -> ov.Node:
    return ops.transpose(ops.unsqueeze(tokens, 1), [0, 3, 1, 2])


def _transpose_to_channels_last(features: ov.Node) -> ov.Node:
    return ops.squeeze(ops.transpose(features, [0, 2, 3, 1]), 1)
