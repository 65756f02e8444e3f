"""Exporting a function, and comparing it with boxwood, in onnxruntime and in ONNX's own reference."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

import boxwood
from tests.contract.case import map_tensors, tensors
from tests.contract.cases import CASES
from tests.integrations.onnx import reference
from tests.support.accuracy import assert_accurate

# The reference is written in Python, and takes seconds beyond this many input elements.
MOST_FOR_REFERENCE = 9000


class Exported:
    """`function(**example)` in onnxruntime. The axes that have another size in `other` are dynamic."""

    def __init__(self, function, example, other=None, **options):
        self.function = function

        class Model(torch.nn.Module):
            def forward(_, inputs):
                remaining = iter(inputs)
                results, self.structure = tree_flatten(function(**map_tensors(lambda _: next(remaining), example)))
                return results

        shapes = [
            {axis: torch.export.Dim.DYNAMIC for axis in range(one.ndim) if one.shape[axis] != two.shape[axis]}
            for one, two in zip(tensors(example), tensors(other or example), strict=True)
        ]
        self.model = torch.onnx.export(
            Model().eval(),
            ([tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in tensors(example)],),
            dynamo=True,
            dynamic_shapes=(shapes,) if other else None,
            custom_translation_table=boxwood.onnx_translations(),
            verbose=False,
            **options,
        ).model_proto
        onnx.checker.check_model(self.model, full_check=True)
        assert {node.domain for node in self.model.graph.node} == {""}
        assert not self.model.functions

    @functools.cached_property
    def session(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options, ["CPUExecutionProvider"])

    @functools.cached_property
    def reference(self):
        return reference.evaluator(self.model)

    def __call__(self, **arguments):
        """onnxruntime's results. On small input, the reference must give the same."""
        results = self.run(self.session, arguments)
        if sum(tensor.numel() for tensor in tensors(arguments)) <= MOST_FOR_REFERENCE:
            for actual, expected in zip(tensors(self.run(self.reference, arguments)), tensors(results), strict=True):
                assert_agrees(actual, expected, "onnx.reference")
        return results

    def run(self, runtime, arguments):
        inputs = zip(self.session.get_inputs(), tensors(arguments), strict=True)
        with np.errstate(all="ignore"):
            results = runtime.run(None, {entry.name: tensor.detach().numpy() for entry, tensor in inputs})
        return tree_unflatten(map(torch.from_numpy, results), self.structure)

    def both(self, **arguments):
        """onnxruntime's results and boxwood's."""
        with torch.no_grad():
            return self(**arguments), self.function(**arguments)


def assert_agrees(actual, expected, what):
    """NaN in the same places, and elsewhere as near to boxwood's result as that must be to the truth."""
    assert actual.dtype == expected.dtype, what
    assert torch.equal(actual.isnan(), expected.isnan()), what
    truth = expected.double() if expected.is_floating_point() else expected
    assert_accurate(actual.nan_to_num(), truth.nan_to_num(), what=what)


def assert_all_agree(model, **arguments):
    actual, expected = model.both(**arguments)
    for name in expected:
        assert_agrees(actual[name], expected[name], str(name))


def export_error(function, example, other=None, **options):
    with pytest.raises(torch.onnx.OnnxExporterError) as caught:
        Exported(function, example, other, **options)
    return str(caught.value)


@functools.cache
def typical_model(name):
    (case,) = (case for case in CASES if case.name == name)
    return Exported(case.function, case.typical(1), case.typical(2))
