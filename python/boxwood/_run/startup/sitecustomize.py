"""Every Python under `boxwood run` runs this as it starts. It imports nothing until a library of interest is imported.

So it cannot use `_integrations/importing.py`. That Python may also be older than boxwood's, and must still parse this.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

_FOLDER = os.path.dirname(__file__)
_OPTIONS = os.environ.get("BOXWOOD_RUN", "").split()
_SUPPLIED = {"MultiScaleDeformableAttention", "DCNv3"}
_waiting = {"torchvision", "ultralytics", "transformers", "rfdetr", "segment_anything", "sam2"}
_waiting |= {"detectron2", "mmcv", "groundingdino"} | _SUPPLIED


class _Watcher:
    """A finder that wraps the libraries' loaders.

    Finders run under a lock that every import needs. Importing boxwood here could wait for ever on another thread.
    """

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = spec.loader and _Loader(spec.loader)
                return spec
        module_spec: Any = type(sys.__spec__)
        return module_spec(name, _Loader(None), origin="boxwood") if name in _SUPPLIED else None


class _Loader:
    """Has boxwood run a library's own loader. There is none for a module that boxwood supplies."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    @property  # type: ignore[misc]
    def __class__(self) -> "Any":
        """For `isinstance`, by which tools tell a package's source from a compiled one."""
        return self._loader.__class__ if self._loader else _Loader

    def create_module(self, spec: "Any") -> "Any":
        return self._loader and self._loader.create_module(spec)

    def exec_module(self, module: "Any") -> None:
        name = module.__name__
        module.__loader__ = module.__spec__.loader = self._loader
        execute = self._loader.exec_module if self._loader else _import_afresh
        try:
            _import_boxwood()
            from boxwood._integrations import everything

            everything.patch_for_good(cuda="cuda" in _OPTIONS)
        except Exception as error:
            if sys.stderr is not None:
                sys.stderr.write(f"boxwood run: {name} is left alone in {sys.executable}: {error!r}\n")
            execute(module)
            _waiting.discard(name)
        else:
            _waiting.clear()  # boxwood watches for the others from here on.
            everything.import_patched(execute, module)


def _import_afresh(placeholder: "ModuleType") -> None:
    """The import gives whatever is in `sys.modules` in the end."""
    _waiting.discard(placeholder.__name__)
    del sys.modules[placeholder.__name__]
    __import__(placeholder.__name__)


def _import_boxwood() -> None:
    """An environment that has no boxwood gets the one that started the command. One build serves every Python."""
    import importlib.machinery
    import importlib.util

    # A folder of that name, such as a clone, passes for a package with no origin.
    if not getattr(importlib.util.find_spec("boxwood"), "origin", None):
        spec = importlib.machinery.PathFinder.find_spec("boxwood", [os.path.normpath(_FOLDER + "/../../..")])
        assert spec is not None
        assert spec.loader is not None
        sys.modules["boxwood"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["boxwood"])


def _run_the_hidden_one() -> None:
    """This module stands in front of any other of its name."""
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


sys.meta_path.insert(0, _Watcher())
_run_the_hidden_one()
