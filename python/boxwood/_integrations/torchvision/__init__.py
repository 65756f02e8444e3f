"""The patch of torchvision. This file and `extension` do not import it, so that they can act while it is imported."""

import importlib

from boxwood._errors import requiring
from boxwood._integrations.replacing.library import Library

_MISSING = "boxwood.patch_torchvision needs torchvision: run `pip install torchvision`. boxwood.ops works without it."


def library() -> Library:
    with requiring("torchvision", _MISSING), requiring("torch", _MISSING):
        from boxwood._integrations.torchvision import extension

        with extension.mended():
            importlib.import_module("torchvision")
    from boxwood._integrations.torchvision import patching

    return patching.LIBRARY
