"""Patched Hugging Face models compute what they did before, with our operator. All are tiny, with random weights."""

import copy
import functools
import gc
import importlib
import pickle
import re
import sys
import weakref
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch import nn
from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention
from transformers.models.mask2former import modeling_mask2former

import boxwood
from boxwood._integrations.transformers import library
from tests.support.accuracy import assert_identical
from tests.support.calls import spying_on_kernel

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "transformers.md").read_text()

DETECTOR = {"d_model": 32, "num_queries": 6, "encoder_layers": 1, "decoder_layers": 2}
DETECTOR |= {"encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
REAL_TIME = DETECTOR | {"encoder_hidden_dim": 32, "encoder_in_channels": [8] * 3, "decoder_in_channels": [32] * 3}


def resnet(stages=(2, 3, 4)):
    sizes = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4}
    return transformers.ResNetConfig(**sizes, layer_type="basic", out_indices=list(stages))


def deformable_detr():
    return transformers.DeformableDetrModel(transformers.DeformableDetrConfig(backbone_config=resnet(), **DETECTOR))


def rt_detr():
    return transformers.RTDetrModel(transformers.RTDetrConfig(backbone_config=resnet(), **REAL_TIME))


def rt_detr_v2(**settings):
    return transformers.RTDetrV2Model(transformers.RTDetrV2Config(backbone_config=resnet(), **REAL_TIME, **settings))


def rt_detr_v2_with_unequal_points():
    """Its configuration has one count for all levels."""
    model = fresh(rt_detr_v2)
    for layer in model.decoder.layers:
        layer.encoder_attn.n_points_list = [3, 7, 2]
    return model


def d_fine(**settings):
    settings |= {"decoder_n_points": [3, 6, 2], "depth_mult": 0.3}
    return transformers.DFineModel(transformers.DFineConfig(backbone_config=resnet(), **REAL_TIME, **settings))


def grounding_dino():
    text = transformers.BertConfig(
        vocab_size=1100, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    swin = transformers.SwinConfig(embed_dim=4, depths=[1] * 3, num_heads=[1] * 3, window_size=2, out_indices=[2, 3])
    settings = {"backbone_config": swin, "text_config": text, "num_feature_levels": 3}
    return transformers.GroundingDinoModel(transformers.GroundingDinoConfig(**settings, **DETECTOR))


def mask2former():
    sizes = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim", "encoder_feedforward_dim"], 32)
    sizes |= {"dim_feedforward": 16, "encoder_layers": 2, "decoder_layers": 2, "num_attention_heads": 2}
    config = transformers.Mask2FormerConfig(backbone_config=resnet([1, 2, 3, 4]), num_queries=6, **sizes)
    return transformers.Mask2FormerModel(config)


LAYERS = {
    deformable_detr: 3,
    rt_detr: 2,
    rt_detr_v2: 2,
    rt_detr_v2_with_unequal_points: 2,
    d_fine: 2,
    grounding_dino: 3,
    mask2former: 2,
}
# The sampling code is a layer, a global function, and a function that the layer holds.
each_form = pytest.mark.parametrize("build", [deformable_detr, rt_detr_v2, d_fine])


def scatter(model):
    """A new model's offsets and attention weights do not depend on the query."""
    for name, parameter in model.named_parameters():
        if re.search(r"(sampling_offsets|attention_weights)\.weight", name):
            nn.init.normal_(parameter, std=0.3)
    return model.eval()


@functools.cache
def _template(build):
    torch.manual_seed(0)
    model = scatter(build())
    # RT-DETR's neck has a depth that no setting lowers, and would take most of these tests' time.
    for layer in list(model.modules()):
        if hasattr(layer, "bottlenecks"):
            layer.bottlenecks = layer.bottlenecks[:0]
    # Without the statistics of an image, the signal dies out before it reaches the attention.
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
    with torch.no_grad():
        run(model)
    return model.eval()


def fresh(build):
    return copy.deepcopy(_template(build))


def run(model):
    images = torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(1))
    inputs = {"pixel_values": images.to(next(model.parameters()).dtype)}
    if hasattr(model.config, "text_config"):
        inputs["input_ids"] = torch.tensor([[101, 5, 1012, 102]] * 2)
    output = model(**inputs)
    return output.get("last_hidden_state", output.get("transformer_decoder_last_hidden_state"))


def with_gradients(model):
    model.zero_grad()
    output = run(model)
    output.backward(torch.randn(output.shape, generator=torch.Generator().manual_seed(2)).to(output.dtype))
    return {"output": output} | {name: held.grad for name, held in model.named_parameters() if held.grad is not None}


@contextmanager
def counting():
    """Calls of our Rust kernel and of `grid_sample`, once the block is over."""
    seen = SimpleNamespace(theirs=0)

    def note(_frame, event, function):
        seen.theirs += event == "c_call" and function is torch.grid_sampler

    with spying_on_kernel("ms_deform_attn") as ours:
        sys.setprofile(note)  # A mock would be the program's own `grid_sampler`, to which the patch gives way.
        try:
            yield seen
        finally:
            sys.setprofile(None)
    seen.ours = ours.call_count


def calls(model):
    with torch.no_grad(), counting() as seen:
        run(model)
    return seen


def first_attention(model):
    """A deformable attention layer of the decoder, and arguments for it."""
    shapes = [(5, 6), (3, 4), (2, 2), (1, 2)][: model.config.num_feature_levels]
    return model.decoder.layers[0].encoder_attn, {
        "hidden_states": torch.randn(2, 6, 32),
        "encoder_hidden_states": torch.randn(2, sum(height * width for height, width in shapes), 32),
        "reference_points": torch.rand(2, 6, 1, 4),
        "spatial_shapes": torch.tensor(shapes),
        "spatial_shapes_list": shapes,
    }


# Results


@pytest.mark.parametrize("build", LAYERS)
def test_outputs_and_gradients(build):
    model = fresh(build).double()
    with counting() as seen:
        expected = with_gradients(model)
    assert seen.theirs > seen.ours == 0
    assert all(gradient.abs().max() > 1e-6 for name, gradient in expected.items() if "sampling_offsets" in name)
    patch = boxwood.patch_transformers(model)
    with counting() as seen:
        torch.testing.assert_close(with_gradients(model), expected, rtol=1e-8, atol=1e-8)
    assert (seen.ours, seen.theirs) == (LAYERS[build], 0)
    assert len(str(patch).splitlines()) == 1 + LAYERS[build]
    assert "keeps" not in str(patch)


@pytest.mark.parametrize("build", [deformable_detr, rt_detr_v2])
@pytest.mark.parametrize("mode", ["float32", "autocast", "bfloat16"])
def test_narrower_types(build, mode):
    """In one layer, since a model's choice of queries depends on rounding."""
    model = fresh(build)
    layer, arguments = first_attention(model)

    def result(dtype):
        typed = {
            name: held.to(dtype) if "states" in name or "points" in name else held for name, held in arguments.items()
        }
        return copy.deepcopy(layer).to(dtype)(**typed)[0]

    truth, dtype = result(torch.float64), torch.bfloat16 if mode == "bfloat16" else torch.float32
    with torch.autocast("cpu", enabled=mode == "autocast"):
        theirs = result(dtype)
        boxwood.patch_transformers(model)
        with counting() as seen:
            ours = result(dtype)
        gradients = with_gradients(model.to(dtype))
    assert (seen.ours, seen.theirs, ours.dtype) == (1, 0, theirs.dtype)
    assert (ours - truth).norm() <= 2 * (theirs - truth).norm()
    assert all(gradient.isfinite().all() for gradient in gradients.values())


def test_every_copy_in_transformers_is_recognised():
    """Each architecture's attention layer is made with no weights, holding only what its constructor names."""
    covered = set()
    for path in Path(transformers.__file__).parent.glob("models/*/modeling_*.py"):
        source = path.read_bytes()
        if b"grid_sample(" not in source or not (name := re.search(rb"class (\w+MultiscaleDeformable\w+)", source)):
            continue
        module = importlib.import_module(f"transformers.models.{path.parent.name}.{path.stem}")
        layer = object.__new__(getattr(module, name[1].decode()))
        nn.Module.__init__(layer)
        for attribute in set(type(layer).__init__.__code__.co_names):
            if re.fullmatch(r"multi_?scale_?deformable_?attention\w*", attribute, re.IGNORECASE):
                held = getattr(module, attribute)
                layer.sampler = held() if isinstance(held, type) else held
        assert "keeps" not in str(boxwood.patch_transformers(layer)), path.parent.name
        covered.add(path.parent.name)
    assert (
        covered
        >= set(
            re.findall(r"`(\w+)`", re.search(r"## Models with deformable attention\n(.*?)\n## ", PAGE, re.DOTALL)[1])
        )
        > {"rt_detr"}
    )


# What keeps its own code


@pytest.mark.parametrize("build", [rt_detr_v2, d_fine])
def test_discrete_sampling_is_left_alone(build):
    model = scatter(build(decoder_method="discrete"))
    expected = run(model)
    patch = boxwood.patch_transformers(model)
    assert len(re.findall(r"encoder_attn keeps its own code: \w*method='discrete'", str(patch))) == 2
    assert_identical(run(model), expected)


def test_method_changed_after_patching():
    model, unpatched = fresh(rt_detr_v2), fresh(rt_detr_v2)
    boxwood.patch_transformers(model)
    for layer in [*model.decoder.layers, *unpatched.decoder.layers]:
        layer.encoder_attn.method = "discrete"
    assert_identical(run(model), run(unpatched))


def test_lookalikes_keep_their_own_code():
    class Shifted(MultiScaleDeformableAttention):
        def forward(
            self,
            value,
            value_spatial_shapes,
            value_spatial_shapes_list,
            level_start_index,
            sampling_locations,
            attention_weights,
            im2col_step,
        ):
            shapes = value_spatial_shapes_list
            return modeling_mask2former.multi_scale_deformable_attention(
                value, shapes, sampling_locations + 0.01, attention_weights
            )

    def needs_a_gpu(value, value_spatial_shapes, sampling_locations, attention_weights):
        raise NotImplementedError

    class Holder(nn.Module):
        def forward(self, *arguments):
            return self.sampler(*arguments)

    model = nn.Sequential(Shifted(), Holder(), nn.Identity())
    model[1].sampler = model[2].sampler = needs_a_gpu
    assert str(boxwood.patch_transformers(model)).splitlines()[1:] == [
        "  0 keeps its own code: its result on a trial input is not boxwood's",
        "  1 keeps its own code: its trial raised NotImplementedError",
        "  2 keeps its own code: something else has replaced its sampling code",
    ]


def test_a_layer_whose_forward_is_overridden_gains_and_keeps_the_override():
    class Doubled(modeling_mask2former.Mask2FormerPixelDecoderEncoderMultiscaleDeformableAttention):
        def forward(self, *arguments, **options):
            return 2 * super().forward(*arguments, **options)[0]

    layer, states = Doubled(8, 2, 1, 1), torch.randn(1, 6, 8)
    arguments = {"encoder_hidden_states": states, "reference_points": torch.rand(1, 6, 1, 2)}
    expected = layer(states, spatial_shapes_list=[(2, 3)], **arguments)
    with boxwood.patch_transformers(layer), counting() as seen:
        torch.testing.assert_close(layer(states, spatial_shapes_list=[(2, 3)], **arguments), expected)
    assert (seen.ours, type(layer)) == (1, Doubled)


BUILTIN = functools.wraps(torch.relu)(lambda tensor: torch.relu(tensor))


def test_a_global_may_wrap_a_builtin():
    class Activation(nn.Module):
        def forward(self, tensor):
            return BUILTIN(tensor)

    model = nn.Sequential(Activation(), MultiScaleDeformableAttention())
    model[0].held = BUILTIN
    assert str(boxwood.patch_transformers(model)).splitlines()[1:] == ["  1"]


@pytest.mark.parametrize(
    ("model", "message"),
    [(nn.Linear(2, 2), "got Linear, in which there is nothing to replace"), ("rt_detr", "torch.nn.Module.*got str")],
)
def test_refusals(model, message):
    with pytest.raises(boxwood.InputError, match=message):
        boxwood.patch_transformers(model)


# The handle


@each_form
def test_only_this_model_and_only_until_undone(build):
    model, other = fresh(build), fresh(build)
    expected, keys, generator = run(model), list(model.state_dict()), torch.get_rng_state()
    with boxwood.patch_transformers(model) as patch:
        assert torch.equal(torch.get_rng_state(), generator)
        with boxwood.patch_transformers(model) as again:
            assert again is patch
        assert isinstance(patch, boxwood.Patch)
        assert "decoder.layers.1.encoder_attn" in str(patch)
        assert (calls(model).ours, calls(other).ours) == (LAYERS[build], 0)
        assert list(model.state_dict()) == keys
    assert "not in force" in str(patch)
    assert b"boxwood" not in pickle.dumps(model)
    assert_identical(run(model), expected)


@each_form
def test_with_no_model_every_model_is_patched(build):
    model = fresh(build)
    pickled = pickle.dumps(model)
    with boxwood.patch_transformers() as patch:
        assert (calls(model).ours, calls(model).theirs) == (LAYERS[build], 0)
        assert pickle.dumps(model) == pickled
        assert f"modeling_{build.__name__}." in str(patch)
    assert calls(model).ours == 0


def test_cuda_is_left_alone_unless_asked_for():
    layer = MultiScaleDeformableAttention()
    boxwood.patch_transformers(layer)
    with boxwood.patch_transformers(layer, cuda=True) as patch:
        assert library().devices_for((layer,)) == ("cpu", "cuda")
        assert "for CUDA tensors" in str(patch)
    assert library().devices_for((layer,)) == ("cpu",)


def test_model_and_part_of_it():
    model = fresh(deformable_detr)
    part = boxwood.patch_transformers(model.decoder)
    with boxwood.patch_transformers(model):
        assert calls(model).ours == 3
    assert calls(model).ours == 2
    part.undo()
    assert calls(model).ours == 0
    boxwood.patch_transformers(model)
    assert calls(model).ours == 3


def test_handle_does_not_keep_the_model_alive():
    models = [fresh(build) for build in (deformable_detr, rt_detr_v2, d_fine)] + [MultiScaleDeformableAttention()]
    patches = list(map(boxwood.patch_transformers, models))
    references = [weakref.ref(layer) for model in models for layer in model.modules()]
    del models
    gc.collect()
    assert not any(reference() is not None for reference in references)
    for patch in patches:
        patch.undo()
        assert "not in force" in str(patch)


# Copying, saving and compiling


@each_form
def test_copies_are_patched_and_independent(build):
    model = fresh(build)
    patch = boxwood.patch_transformers(model)
    assert b"boxwood." not in pickle.dumps(model)
    expected, twins = run(model), [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    patch.undo()
    scatter(model)
    for twin in twins:
        with counting() as seen:
            assert_identical(run(twin), expected)
        assert seen.ours == LAYERS[build]
        boxwood.patch_transformers(twin).undo()
        assert calls(twin).ours == 0


def test_save_pretrained_writes_the_same_files(tmp_path):
    model = fresh(rt_detr_v2)
    model.save_pretrained(tmp_path / "before")
    boxwood.patch_transformers(model)
    model.save_pretrained(tmp_path / "after")
    before, after = ({file.name: file.read_bytes() for file in folder.iterdir()} for folder in tmp_path.iterdir())
    assert "model.safetensors" in before
    assert before == after


@each_form
def test_compiled_layer_has_our_operator(build):
    (layer, arguments), graphs = first_attention(fresh(build)), []

    def backend(graph, _inputs):
        graphs.append(graph.code)
        return graph

    boxwood.patch_transformers(layer)
    with torch.no_grad():
        assert_identical(torch.compile(layer, backend=backend, fullgraph=True)(**arguments), layer(**arguments))
    assert [("ms_deform_attn" in code, "grid_sample" in code) for code in graphs] == [(True, False)]


def test_example_on_the_page(capsys):
    model = fresh(rt_detr_v2)
    example, printed = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", PAGE, re.DOTALL).groups()
    exec(example, {"model": model})
    assert capsys.readouterr().out == printed
