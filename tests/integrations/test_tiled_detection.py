"""The tiled detection example, with a tiny random DETR."""

import sys

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

from examples import tiled_detection
from tests.support import segmenters


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detr")
    torch.manual_seed(0)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{half}_{name}": value for half in ("encoder", "decoder") for name, value in sizes.items()}
    config = DetrConfig(backbone_config=backbone, d_model=16, num_queries=4, id2label={0: "ant", 1: "bee"}, **sizes)
    DetrForObjectDetection(config).save_pretrained(folder)
    DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 48}).save_pretrained(folder)
    return folder


@pytest.fixture
def run(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tiled_detection.py", "--model", str(model), "--score", "0", *arguments])
        tiled_detection.main()
        with Image.open("out/detections.png") as picture:
            return picture.copy()

    return run


def test_draws_what_it_finds_in_each_tile(run, capsys):
    Image.new("RGB", (150, 100)).save("black.png")
    picture = run("black.png", "--tile", "64")
    printed = capsys.readouterr()
    assert "Tiles: 6. Boxes: 24. Objects: 6." in printed.out
    assert "6/6" in printed.err
    assert picture.size == (150, 100)
    assert np.asarray(picture)[:50, :50].any()
    assert np.asarray(picture)[50:, 100:].any()


def test_outlines_what_it_finds(run, tmp_path):
    segmenters.save_sam(tmp_path / "sam")
    Image.new("RGB", (150, 100)).save("black.png")
    boxed = np.asarray(run("black.png", "--tile", "64")).any(2)
    with segmenters.recorded_sam():
        outlined = np.asarray(run("black.png", "--tile", "64", "--segmenter", "sam")).any(2)
        assert not np.asarray(run("black.png", "--score", "1", "--segmenter", "sam")).any()
    assert (outlined >= boxed).all()
    assert (outlined > boxed).any()


def test_a_tiles_masks_lie_in_its_window(tmp_path):
    segmenters.save_sam(tmp_path)
    segmenter, image = tiled_detection.load_segmenter(str(tmp_path)), Image.new("RGB", (150, 100))
    masks = []
    for window in (0, 0, 64, 48), (80, 30, 144, 78):
        with segmenters.recorded_sam():
            masks.append(tiled_detection.outline(*segmenter, image, window, torch.ones(5, 4)).to_dense())
    assert masks[0][:, :48, :64].sum() == masks[0].sum() > 100
    assert (np.roll(masks[0], (30, 80), (1, 2)) == masks[1]).all()


def test_finding_nothing_writes_the_image_as_it_is(run):
    Image.new("RGB", (70, 40), "teal").save("teal.png")
    assert run("teal.png", "--score", "1").getcolors() == [(70 * 40, (0, 128, 128))]


@pytest.mark.parametrize("size", [(40, 30), (1, 1), (3, 3), (700, 1)], ids=str)
@pytest.mark.parametrize("mode", ["L", "RGBA", "P"])
def test_images_smaller_than_a_tile(run, mode, size):
    Image.new(mode, size).save("small.png")
    picture = run("small.png")
    assert (picture.mode, picture.size) == ("RGB", size)


def test_reading_turns_flattens_and_rescales(tmp_path):
    def read(image, **options):
        image.save(tmp_path / "image.png", **options)
        return np.asarray(tiled_detection.read_image(tmp_path / "image.png"))[..., 0].tolist()

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert read(Image.fromarray(np.uint8([[10, 20]])), exif=exif) == [[10], [20]]
    assert read(Image.fromarray(np.uint8([[[9, 9, 9, 0], [9, 9, 9, 255]]]))) == [[255, 9]]
    assert read(Image.fromarray(np.uint16([[0, 1000, 5000]]))) == [[0, 51, 255]]


@pytest.mark.parametrize("width", [64, 65, 112, 113, 1000])
def test_tiles_cover_the_image_and_overlap(width):
    lefts, _, rights, _ = np.array(tiled_detection.windows(width, 10, 64, 16)).T
    assert (lefts[0], rights[-1]) == (0, width)
    assert (rights - lefts == 64).all()
    assert (rights[:-1] - lefts[1:] >= 16).all()


def test_merging_prefers_whole_boxes_and_drops_pieces():
    def found(*rows):
        table = torch.tensor(rows)
        return table[:, :4], table[:, 4], table[:, 5].long()

    tiles = {
        # Most of one object, a sliver of another, and a third that no other tile sees.
        (0, 0, 100, 100): found([70, 10, 100, 30, 0.99, 0], [95, 50, 100, 70, 0.99, 0], [0, 80, 100, 90, 0.6, 0]),
        (60, 0, 160, 100): found([10, 10, 45, 30, 0.9, 0], [35, 50, 80, 70, 0.8, 0], [10, 10, 45, 30, 0.7, 1]),
    }
    (boxes, _, labels), objects = tiled_detection.merge(tiles, (160, 100), 0.5)
    assert boxes.tolist() == [[70, 10, 105, 30], [95, 50, 140, 70], [70, 10, 105, 30], [0, 80, 100, 90]]
    assert labels.tolist() == [0, 0, 1, 0]
    assert objects.tolist() == [-1, 1, 3, 0, 1, 2]

    # Two pieces of an object that no tile sees whole, and a small whole object in front of it.
    tiles = {
        (0, 0, 100, 100): found([55, 10, 100, 40, 0.9, 0], [70, 20, 80, 30, 0.8, 0]),
        (60, 0, 160, 100): found([0, 10, 100, 40, 0.7, 0]),
    }
    (boxes, _, _), objects = tiled_detection.merge(tiles, (300, 100), 0.5)
    assert boxes.tolist() == [[70, 20, 80, 30], [55, 10, 160, 40]]
    assert objects.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.png", "Cannot read the image missing.png"),
        ("text.png", "Cannot read the image text.png"),
        (".", "Cannot read the image ."),
        ("good.png --tile 0", "--tile must be 32 or more"),
        ("good.png --tile 64 --overlap 64", "--overlap must be from 0 to 63"),
        ("good.png --score nan", "--score must be from 0 to 1"),
        ("good.png --iou 2", "--iou must be from 0 to 1"),
        ("good.png --output result.txt", "--output must name a picture"),
        ("good.png --output good.png", "would overwrite"),
        ("good.png --output text.png/result.png", "Cannot write text.png"),
        ("good.png --model .", "Cannot load the detector ."),
        ("good.png --segmenter .", "Cannot load the segmenter ."),
    ],
)
def test_mistakes_get_a_message(run, tmp_path, capsys, arguments, message):
    Image.new("RGB", (8, 8)).save("good.png")
    (tmp_path / "text.png").write_text("not a picture")
    with pytest.raises(SystemExit) as stopped:
        run(*arguments.split())
    assert message in f"{stopped.value.code} {capsys.readouterr().err}"
    assert stopped.value.code
