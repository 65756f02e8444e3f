"""ONNX's own evaluator, made strict where runtimes are lenient, and with its gaps filled."""

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_deform_conv, op_grid_sample, op_topk


class TopK(op_topk.TopK_11):
    """Runtimes let a K of 0 pass, but the standard does not."""

    op_domain = ""

    def _run(self, data, k, **attributes):
        assert k[0] > 0
        return super()._run(data, k, **attributes)


class MaxRoiPool(OpRun):
    """The evaluator has none, so this one node runs in onnxruntime."""

    op_domain = ""

    def _run(self, input, rois, **attributes):
        node = onnx.helper.make_node("MaxRoiPool", ["input", "rois"], ["output"], **attributes)
        values = [
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in (*node.input, "output")
        ]
        graph = onnx.helper.make_graph([node], "pool", values[:2], values[2:])
        model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])
        return tuple(onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"input": input, "rois": rois}))


class GridSample(op_grid_sample.GridSample_20):
    """The evaluator's fails on an empty result."""

    op_domain = ""

    def _run(self, input, grid, **attributes):
        shape = (*input.shape[:2], *grid.shape[1:-1])
        return (np.empty(shape, input.dtype),) if 0 in shape else super()._run(input, grid, **attributes)


class DeformConv(op_deform_conv.DeformConv):
    """The evaluator's fails on offsets that are not finite."""

    op_domain = ""

    def _run(self, input, weight, offset, *rest, **attributes):
        return super()._run(input, weight, np.where(np.isfinite(offset), offset, 1e9), *rest, **attributes)


def evaluator(model):
    is_recent = model.opset_import[0].version >= 20
    return ReferenceEvaluator(model, new_ops=[TopK, MaxRoiPool, DeformConv, *[GridSample] * is_recent])
