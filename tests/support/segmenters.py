"""Tiny segmenters, whose masks are the logits that were recorded from a trained SAM."""

import functools
import inspect
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import transformers
from transformers import SamConfig, SamImageProcessor, SamModel, SamProcessor

from benches import workloads


def sam():
    """It sees 64 x 64 pixels."""
    vision = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "global_attn_indexes": [0]}
    vision |= {"image_size": 64, "output_channels": 16, "num_pos_feats": 8}
    decoder = {"hidden_size": 16, "mlp_dim": 8, "num_attention_heads": 1, "iou_head_hidden_dim": 8}
    prompts = {"hidden_size": 16, "image_size": 64}
    config = SamConfig(vision_config=vision, prompt_encoder_config=prompts, mask_decoder_config=decoder)
    return SamModel(config).eval()


def sam_processor(kind=SamImageProcessor):
    return kind(size={"longest_edge": 64}, pad_size={"height": 64, "width": 64})


def save_sam(folder):
    sam().save_pretrained(folder)
    SamProcessor(sam_processor()).save_pretrained(folder)


def recording():
    """A function that gives the recorded logits and scores one after another, in any shape."""
    (logits, scores), given = workloads.sam(), 0

    def answer(*shape):
        nonlocal given
        chosen = (given + torch.arange(torch.Size(shape).numel())).view(shape) % len(logits)
        given += chosen.numel()
        return logits[chosen], scores[chosen]

    return answer


@contextmanager
def recorded_sam():
    """Every `SamModel` answers with the recording."""
    answer = recording()

    def hook(module, _inputs, outputs):
        if isinstance(module, SamModel):
            outputs["pred_masks"], outputs["iou_scores"] = answer(*outputs.iou_scores.shape)

    with torch.nn.modules.module.register_module_forward_hook(hook):
        yield


def _prompts_and_decoder(extra_results):
    """Stand-ins for the networks of SAM's packages."""
    answer = recording()

    def encode(points, boxes, masks):
        return points[0], None

    def decode(sparse_prompt_embeddings, multimask_output, **_others):
        return *answer(len(sparse_prompt_embeddings), 3 if multimask_output else 1), *[None] * extra_results

    encode.get_dense_pe = lambda: None
    return encode, decode


def first_package_sam():
    from segment_anything.modeling import Sam

    encoder = torch.nn.Identity()
    encoder.img_size = 64
    return Sam(encoder, *_prompts_and_decoder(0))


def second_package_generator(**options):
    from sam2.automatic_mask_generator import SAM2AutomaticMaskGenerator

    features = [torch.zeros(side * side, 1, 1) for side in (256, 128, 64)]
    model = SimpleNamespace(image_size=64, device=torch.device("cpu"), directly_add_no_mem_embed=False)
    model.forward_image, model._prepare_backbone_features = lambda _: None, lambda _: (None, features, None, None)
    model.sam_prompt_encoder, model.sam_mask_decoder = _prompts_and_decoder(2)
    with mock.patch.object(torch.jit, "script", lambda module: module, create=True):  # Newer torches have none.
        return SAM2AutomaticMaskGenerator(model, **options)


@functools.cache
def processor_modules():
    """Those of transformers that resize masks bilinearly."""
    root = Path(transformers.__file__).parent
    paths = [path for path in sorted(root.glob("models/*/[iv]*_processing_*.py")) if path.parent.name != "seggpt"]
    words = "def post_process_masks", "_segmentation(\n", "_segmentation(self"
    paths = [path for path in paths if any(word in path.read_text("utf-8") for word in words)]
    return [import_module(f"transformers.models.{path.parent.name}.{path.stem}") for path in paths]


def processors(method):
    """One of each class that has it. They are not initialised, since some would download a file."""
    size = {"height": 64, "width": 64, "shortest_edge": 64, "longest_edge": 64}
    for module in processor_modules():
        for owner in list(vars(module).values()):
            if inspect.isclass(owner) and owner.__module__ == module.__name__ and method in vars(owner):
                processor = object.__new__(owner)
                vars(processor).update(size=size, pad_size=size, class_info_file="coco")
                yield processor


def outputs_for(processor):
    """Two images' outputs with twelve queries, under the names of every architecture."""
    masks = workloads.sam()[0][:24, :192:6, ::8].reshape(2, 12, 32, 32)
    classes = 4 * torch.randn(2, 12, 5, generator=torch.Generator().manual_seed(1))
    return SimpleNamespace(
        class_queries_logits=classes,
        masks_queries_logits=masks,
        logits=classes if "Detr" in type(processor).__name__ else masks,
        pred_masks=masks,
        pred_logits=classes[..., 0],
        pred_boxes=classes[..., 1:],
        semantic_seg=masks[:, :1],
        presence_logits=None,
        patch_offsets=None,
    )


def post_process(processor, method, sizes, outputs=None, **options):
    """It leaves out the options that this copy does not take."""
    outputs, function = outputs or outputs_for(processor), getattr(processor, method)
    options |= {"outputs": outputs, "target_sizes": sizes, "original_sizes": sizes}
    options |= {"masks": list(outputs.pred_masks.unflatten(1, (-1, 3))), "reshaped_input_sizes": [(48, 64), (64, 32)]}
    return function(**{name: options[name] for name in inspect.signature(function).parameters if name in options})
