"""The example that labels a photograph, with a tiny SAM that gives recorded masks."""

import sys

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from examples import label_photograph
from tests.support import segmenters


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    segmenters.save_sam("sam")
    Image.new("RGB", (400, 300)).save("black.png")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["label_photograph.py", "--model", "sam", "--points", "6", *arguments])
        with segmenters.recorded_sam():
            label_photograph.main()
        with Image.open("out/labels.png") as picture:
            return COCO("out/labels.json"), np.asarray(picture)

    return run


def test_pycocotools_reads_what_is_drawn(run):
    labels, picture = run("black.png")
    annotations = labels.loadAnns(labels.getAnnIds())
    assert len(annotations) > 3
    runs = [labels.annToRLE(each) for each in annotations]
    assert [each["area"] for each in annotations] == coco_masks.area(runs).tolist()
    assert [each["bbox"] for each in annotations] == coco_masks.toBbox(runs).tolist()
    assert (np.triu(coco_masks.iou(runs, runs, [0] * len(runs)), 1) <= label_photograph.DUPLICATE).all()
    assert (picture.any(2) == coco_masks.decode(runs).any(2)).all()


def test_finding_nothing_writes_an_empty_data_set(run):
    labels, picture = run("black.png", "--score", "2")
    assert (labels.getAnnIds(), labels.imgs[1]["width"], picture.any()) == ([], 400, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.png", "Cannot read the image missing.png"),
        ("black.png --points 0", "--points must be from 1 to 128"),
        ("labels.png --output .", "would overwrite"),
        ("black.png --output black.png", "Cannot write to black.png"),
        ("black.png --model .", "Cannot load the model ."),
    ],
)
def test_mistakes_get_a_message(run, capsys, arguments, message):
    with pytest.raises(SystemExit) as stopped:
        run(*arguments.split())
    assert message in f"{stopped.value.code} {capsys.readouterr().err}"
