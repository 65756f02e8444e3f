from importlib import import_module

import pytest

import boxwood


@pytest.fixture(scope="module")
def ops():
    """`mmcv.ops` of mmcv-lite, under the patch."""
    with boxwood.patch_mmcv():
        yield import_module("mmcv.ops")
