"""What users stored with a release still loads, and gives the result that it gave then."""

from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

import boxwood
from boxwood import ops
from tests.contract.case import tensors
from tests.contract.cases import CASES
from tests.references.crop_boxes import crop_boxes
from tests.released.record import FOLDER, record
from tests.support.calls import spying_on_kernel
from tests.support.modules import EXAMPLES
from tests.support.programs import loaded


def correct_crops(stored):
    """0.2.0 let a crop's samples read up to half a pixel beyond the frame. Its programs now get the right values."""
    for name, arguments, result in stored.get("calls", []):
        if name == "crop_boxes":
            twins = [each for each in tensors(stored["output"]) if torch.equal(each, result)]
            for each in [result, *twins]:
                each.copy_(crop_boxes(**arguments))


def check(path):
    """Each part that the file has. Later releases store more kinds than the first did."""
    stored = torch.load(path, weights_only=False)
    if "runs" in stored:
        assert (stored["runs"].to_dense() == stored["dense"].numpy()).all()
        return stored
    if path.parent.name == "0.2.0":
        correct_crops(stored)
    modules = [stored[key] for key in ("module", "traced", "patched") if key in stored]
    if "program" in stored:
        modules.append(loaded(stored["program"]))
    if "state" in stored:
        modules.append(EXAMPLES[type(stored["module"])].build())
        modules[-1].load_state_dict(stored["state"])
    assert modules
    for module in modules:
        assert_close(module(*stored["inputs"]), stored["output"])
    for name, arguments, result in stored.get("calls", []):
        (case,) = (case for case in CASES if case.name == name)
        assert_close(case.function(**arguments), result)
        assert_close(case.through_numpy(arguments), tensors(result))
    if "patched" in stored:
        model = stored["patched"]
        with spying_on_kernel("ms_deform_attn") as kernel:
            # Only the pickles of 0.2.0 bring the patch into another process.
            with nullcontext() if path.parent.name == "0.2.0" else boxwood.patch_transformers(model):
                assert_close(model(*stored["inputs"]), stored["output"])
            boxwood.patch_transformers(model).undo()
            assert_close(model(*stored["inputs"]), stored["output"])
        assert kernel.call_count == len(stored["output"])
    return stored


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.pt")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_file_gives_the_same_result(path):
    check(path)


def test_the_next_record_would_pass_and_hold_everything(tmp_path):
    record(tmp_path / "next")
    files = {path.stem: check(path) for path in (tmp_path / "next").glob("*.pt")}
    assert {*files, *(name for name, *_ in files["functions"]["calls"])} >= set(ops.__all__)
    graph = loaded(files["functions"]["program"]).graph
    assert {str(node.target) for node in graph.nodes} >= {f"boxwood.{name}.default" for name in torch.ops.boxwood}
    assert not any(bytes(FOLDER.parents[1]) in path.read_bytes() for path in (tmp_path / "next").iterdir())
    with pytest.raises(FileExistsError):
        record(tmp_path / "next")
