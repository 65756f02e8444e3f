"""onnxruntime and OpenVINO as contestants on any single operator. Import them only through this file."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .row import Call, Contestant, cpu_peer

# Both report usage over the network as soon as they load. OpenVINO falls back to a stub if this import fails.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

Arrays = dict[str, np.ndarray]


def onnx_peers(
    operator: str,
    inputs: dict[str, Tensor],
    constants: dict[str, Tensor],
    result_type: type = np.float32,
    read: Callable[[np.ndarray], np.ndarray] = lambda output: output,
    order: Sequence[str] = (),
    **attributes: Any,
) -> list[Contestant]:
    """Both runtimes on `operator(*inputs, *constants)`, or on those tensors in `order`.

    `read` is timed too, so it should only take a view.
    """

    def contestant(name: str, load: Callable[[bytes, Arrays], Call]) -> Contestant:
        def prepare() -> Call:
            feed = _arrays(inputs)
            run = load(_model(operator, order or [*feed, *constants], feed, constants, result_type, attributes), feed)
            return lambda: read(run()[0])

        return cpu_peer(name, prepare, "onnx", name.lower())

    return [contestant("onnxruntime", _onnxruntime), contestant("OpenVINO", _openvino)]


def openvino_peer(operator: str, inputs: dict[str, Tensor], **attributes: Any) -> Contestant:
    """OpenVINO on `operator(*inputs)` from its own operator set."""

    def prepare() -> Call:
        import openvino
        from openvino import opset13

        feed = _arrays(inputs)
        parameters = [opset13.parameter(array.shape, array.dtype, name=name) for name, array in feed.items()]
        run = _openvino(openvino.Model(getattr(opset13, operator)(*parameters, **attributes), parameters), feed)
        return lambda: run()[0]

    return cpu_peer("OpenVINO", prepare, "openvino")


def _arrays(inputs: dict[str, Tensor]) -> Arrays:
    return {name: tensor.detach().contiguous().numpy() for name, tensor in inputs.items()}


def _model(
    operator: str,
    order: Sequence[str],
    feed: Arrays,
    constants: dict[str, Tensor],
    result_type: type,
    attributes: dict[str, Any],
) -> bytes:
    from onnx import helper, numpy_helper

    element = helper.np_dtype_to_tensor_dtype
    graph = helper.make_graph(
        [helper.make_node(operator, order, ["result"], **attributes)],
        operator,
        [helper.make_tensor_value_info(name, element(array.dtype), array.shape) for name, array in feed.items()],
        [helper.make_tensor_value_info("result", element(np.dtype(result_type)), None)],
        [numpy_helper.from_array(tensor.detach().numpy(), name) for name, tensor in constants.items()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 19)]).SerializeToString()


def _onnxruntime(model: bytes, feed: Arrays) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its workers may spin during a run, but not on into the next contestant's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def _openvino(model: Any, feed: Arrays) -> Call:
    """`model` is OpenVINO's own, or the bytes of an ONNX one."""
    import openvino

    core = openvino.Core()
    options = {
        "INFERENCE_PRECISION_HINT": "f32",  # It would choose bfloat16 on CPUs that have it.
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # The calling thread is every contestant's.
    }
    graph = core.read_model(model) if isinstance(model, bytes) else model
    request = core.compile_model(graph, "CPU", options).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)
