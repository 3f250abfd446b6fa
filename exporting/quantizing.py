"""Two ways to bring a TFLite model to 8 bits. In both, each output channel's weights have a scale of their own."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

# They end a network and cost nothing. In 8 bits, their results would come in steps of 1/256 or 1/128.
_KEPT_IN_FLOAT = ["SOFTMAX", "L2_NORMALIZATION"]
_UNCLIPPED_IMAGES = 0.9
_IMAGES_FOR_MEANS = 64
_SMALL_KERNEL = 1024  # Below this many weights, 8 bits save next to nothing.
_OPS = schema.BuiltinOperator
_OUTPUT_AXES = {_OPS.CONV_2D: 0, _OPS.DEPTHWISE_CONV_2D: 3, _OPS.FULLY_CONNECTED: 0}  # Of their kernels.
_PER_CHANNEL_VERSION = 5  # Of DEQUANTIZE.


class _Layer(NamedTuple):
    op: schema.OperatorT  # Its inputs are the values, the kernel and perhaps a bias.
    kernel: np.ndarray
    output_axis: int

    @property
    def other_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(self.kernel.ndim) if axis != self.output_axis)

    def rounded(self) -> tuple[np.ndarray, np.ndarray]:
        """The kernel's int8 levels and their scales, by TFLite's rule."""
        scales = np.maximum(np.abs(self.kernel).max(self.other_axes, keepdims=True) / 127, 1e-20)
        return np.round(self.kernel / scales).astype(np.int8), scales


def all_in_int8(converter: tf.lite.TFLiteConverter, images: np.ndarray) -> bytes:
    """Weights and activations. The debugger is TensorFlow's one public way to leave some ops in float."""
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[np.newaxis]] for image in images)
    options = tf.lite.experimental.QuantizationDebugOptions(denylisted_ops=_KEPT_IN_FLOAT)
    debugger = tf.lite.experimental.QuantizationDebugger(converter=converter, debug_options=options)
    calibrated = debugger.calibrated_model
    model = schema.ModelT.InitFromPackedBuf(calibrated, 0)
    _narrow_ranges(model, calibrated, images)
    _correct_biases(model, list(_layers(model)), calibrated, images)
    debugger.calibrated_model = _packed(model)
    return debugger.get_nondebug_quantized_model()


def weights_in_int8(in_float: bytes, images: np.ndarray) -> bytes:
    """The converter's own way would round each layer's input to 8 bits too, which doubles a MobileNet's error."""
    model = schema.ModelT.InitFromPackedBuf(in_float, 0)
    layers = [layer for layer in _layers(model) if layer.kernel.size >= _SMALL_KERNEL]
    _correct_biases(model, layers, in_float, images)
    model.operatorCodes.append(code := schema.OperatorCodeT())
    code.builtinCode, code.deprecatedBuiltinCode, code.version = _OPS.DEQUANTIZE, _OPS.DEQUANTIZE, _PER_CHANNEL_VERSION
    graph = model.subgraphs[0]
    for kernel, layer in {layer.op.inputs[1]: layer for layer in layers}.items():
        levels, scales = layer.rounded()
        stored = _add_constant(model, levels, schema.TensorType.INT8)
        graph.tensors[stored].quantization = grid = schema.QuantizationParametersT()
        grid.scale, grid.zeroPoint = scales.ravel(), np.zeros(scales.size, np.int64)
        grid.quantizedDimension = layer.output_axis
        graph.operators.insert(0, op := schema.OperatorT())
        op.opcodeIndex, op.inputs, op.outputs = len(model.operatorCodes) - 1, [stored], [kernel]
        graph.tensors[kernel].buffer = 0  # The empty one, since that op now fills it.
    return _packed(model)


def _layers(model: schema.ModelT) -> Iterator[_Layer]:
    for op in model.subgraphs[0].operators:
        axis = _OUTPUT_AXES.get(model.operatorCodes[op.opcodeIndex].builtinCode)
        if axis is not None and (kernel := _constant(model, op.inputs[1])) is not None:
            yield _Layer(op, kernel, axis)


def _correct_biases(model: schema.ModelT, layers: Sequence[_Layer], content: bytes, images: np.ndarray) -> None:
    """Rounding a kernel shifts the mean of each output, which is most of its harm. The bias can take that back."""
    means = _measured(
        content,
        images[:_IMAGES_FOR_MEANS],
        [layer.op.inputs[0] for layer in layers],
        lambda values: values.reshape(-1, values.shape[-1]).mean(axis=0),
    )
    for layer, mean in zip(layers, means, strict=True):
        values, kernel, bias = [*layer.op.inputs, -1][:3]
        before = 0 if bias < 0 else _constant(model, bias)
        if before is not None and mean.shape[1] == layer.kernel.shape[-1]:  # Not so in a grouped convolution.
            shift = ((np.multiply(*layer.rounded()) - layer.kernel) * mean.mean(axis=0)).sum(layer.other_axes)
            # A new constant, since layers share equal biases.
            layer.op.inputs = [values, kernel, _add_constant(model, before - shift, schema.TensorType.FLOAT32)]


def _narrow_ranges(model: schema.ModelT, content: bytes, images: np.ndarray) -> None:
    """TensorFlow gives a feature map the range of its most extreme image, which leaves the others few levels."""
    graph = model.subgraphs[0]
    maps = [op.outputs[0] for op in graph.operators if _is_calibrated_map(graph.tensors[op.outputs[0]])]
    for number, extremes in zip(maps, _measured(content, images, maps, lambda x: (-x.min(), x.max())), strict=True):
        below, above = np.quantile(extremes, _UNCLIPPED_IMAGES, axis=0)
        graph.tensors[number].quantization.min, graph.tensors[number].quantization.max = [-below], [above]


def _is_calibrated_map(tensor: schema.TensorT) -> bool:
    """Pooled features and logits keep their whole range, since their largest values are the answer."""
    is_map = tensor.shape is not None and len(tensor.shape) == 4 and tensor.shape[1] > 1
    return is_map and tensor.quantization is not None and np.shape(tensor.quantization.max) == (1,)


def _measured(
    content: bytes, images: np.ndarray, tensors: Sequence[int], measure: Callable[[np.ndarray], Any]
) -> list[np.ndarray]:
    """For each tensor, a row for each image."""
    interpreter = Interpreter(model_content=content, experimental_preserve_all_tensors=True)
    runner, rows = interpreter.get_signature_runner(), []
    for image in images:
        runner(images=image[np.newaxis])
        rows.append([measure(interpreter.get_tensor(number)) for number in tensors])
    return [np.array(column) for column in zip(*rows, strict=True)]


def _constant(model: schema.ModelT, number: int) -> np.ndarray | None:
    """The values of a float tensor, unless they are computed."""
    tensor = model.subgraphs[0].tensors[number]
    data = model.buffers[tensor.buffer].data
    return None if data is None else data.view(np.float32).reshape(tensor.shape)


def _add_constant(model: schema.ModelT, values: np.ndarray, tensor_type: int) -> int:
    """Returns the new tensor's number."""
    tensors, tensor, buffer = model.subgraphs[0].tensors, schema.TensorT(), schema.BufferT()
    tensor.name, tensor.type, tensor.shape = f"constant{len(tensors)}", tensor_type, values.shape
    tensor.buffer, buffer.data = len(model.buffers), values.ravel().view(np.uint8)
    model.buffers.append(buffer)
    tensors.append(tensor)
    return len(tensors) - 1


def _packed(model: schema.ModelT) -> bytes:
    """Without the values of the constants that were replaced."""
    used = {each.buffer for each in model.metadata or ()}
    for graph in model.subgraphs:
        read = [*graph.outputs, *(number for op in graph.operators or () for number in op.inputs if number >= 0)]
        used.update(graph.tensors[number].buffer for number in read)
    for number in set(range(len(model.buffers))) - used:
        model.buffers[number].data = None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
