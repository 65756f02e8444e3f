"""Every module can be copied, stored, compiled, exported and traced."""

import copy
import inspect
import io
import pickle

import pytest
import torch
from torch.fx.experimental import _config as shape_config
from torch.utils._pytree import tree_map

from boxwood import InputError, ops
from tests.contract.case import map_tensors, tensors
from tests.contract.cases.multi_scale_roi_align import pyramid_inputs
from tests.support.accuracy import assert_identical
from tests.support.modules import EXAMPLES, every_module
from tests.support.programs import reloaded


def both_passes(module, inputs):
    features = map_tensors(lambda tensor: tensor.detach().requires_grad_(), inputs[0])
    output = module(features, *inputs[1:])
    leaves = [*tensors(features), *module.parameters()]
    return output, torch.autograd.grad(output, leaves, output.detach(), allow_unused=True, materialize_grads=True)


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


def test_every_module_has_an_example():
    assert set(EXAMPLES) == {value for value in map(vars(ops).get, ops.__all__) if inspect.isclass(value)}


@every_module
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), saved_and_loaded])
def test_copies_before_and_after_a_call(build, draw, clone):
    module, inputs = build(), draw(0)
    fresh = clone(module)
    expected = both_passes(module, inputs)
    for other in (fresh, clone(module)):
        assert repr(other) == repr(module)
        assert_identical(both_passes(other, inputs), expected)


@every_module
@shape_config.patch(use_duck_shape=False)
def test_compiles_once_for_every_size(build, draw):
    """What a module adds is traced before any code is generated. The contract gives each function to inductor."""
    torch.compiler.reset()
    module = build()
    compiled = torch.compile(copy.deepcopy(module), fullgraph=True, dynamic=True, backend="aot_eager")
    # The pyramid's first call sets its scales, so its second is another graph.
    settled = 2 if isinstance(module, ops.MultiScaleRoIAlign) else 1
    for step in range(1, 5):
        inputs = draw(step)
        with torch.compiler.set_stance("fail_on_recompile" if step > settled else "default"):
            assert_identical(both_passes(compiled, inputs), both_passes(module, inputs))


@every_module
@pytest.mark.parametrize("strict", [False, True])
def test_export_save_and_load(build, draw, strict):
    module, example, other = build(), draw(1), draw(2)
    expected = module(*other)
    shapes = tree_map(lambda leaf: [torch.export.Dim.AUTO] * leaf.ndim if torch.is_tensor(leaf) else None, example)
    program = torch.export.export(module, example, dynamic_shapes=shapes, strict=strict)
    assert_identical(reloaded(program)(*other), expected)


@every_module
def test_fx(build, draw):
    module, inputs = build(), draw(0)
    traced = torch.fx.symbolic_trace(module)
    assert sum(getattr(node.target, "__name__", "") in ops.__all__ for node in traced.graph.nodes) == 1
    expected = both_passes(module, inputs)
    assert_identical(both_passes(traced, inputs), expected)
    assert_identical(both_passes(copy.deepcopy(traced), inputs), expected)


def test_fx_with_a_dictionary_of_traced_maps():
    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = EXAMPLES[ops.MultiScaleRoIAlign].build()

        def forward(self, fine, coarse, first, second):
            return self.pool({"a": fine, "b": coarse}, [first, second], [(64, 80)])

    maps, boxes, _ = pyramid_inputs(0)
    inputs = maps["a"], maps["b"], *boxes
    assert_identical(torch.fx.symbolic_trace(Head())(*inputs), Head()(*inputs))


def test_a_flag_in_the_place_of_the_sampling_ratio_is_refused():
    with pytest.raises(InputError, match=r"sampling_ratio.*aligned"):
        ops.RoIAlign(7, 1.0, True)
    with pytest.raises(InputError, match=r"sampling_ratio.*aligned"):
        ops.roi_align(torch.ones(1, 1, 4, 4), torch.zeros(1, 5), 7, 1.0, True)
