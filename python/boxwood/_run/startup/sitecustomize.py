"""Every Python under `boxwood run` runs this as it starts. It imports nothing until a library of interest is sought.

That Python may be of another environment or another version than boxwood's, so this file is in older syntax.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

_FOLDER = os.path.dirname(__file__)


class _Watcher:
    """A finder that calls on boxwood the first time that each library is sought."""

    def __init__(self) -> None:
        self.waiting = {"torchvision", "ultralytics", "mmcv", "MultiScaleDeformableAttention", "groundingdino"}

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in self.waiting:
            return None
        self.waiting.discard(name)
        import importlib.util

        try:
            _import_boxwood()
            from boxwood._run import hooks

            hooks.prepare(name)
        except Exception as error:
            sys.stderr.write(f"boxwood run: {name} is left alone in {sys.executable}: {error!r}\n")
        return importlib.util.find_spec(name)  # Afresh, as there are new finders.


def _import_boxwood() -> None:
    """An environment that has no boxwood gets the one that started the command. One build serves every Python."""
    import importlib.machinery
    import importlib.util

    if importlib.util.find_spec("boxwood") is None:
        spec = importlib.machinery.PathFinder.find_spec("boxwood", [os.path.normpath(_FOLDER + "/../../..")])
        assert spec is not None
        assert spec.loader is not None
        sys.modules["boxwood"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["boxwood"])


def _report_if_nothing_was_patched(process: int) -> None:
    hooks = sys.modules.get("boxwood._run.hooks")
    if os.getpid() == process and not (hooks and hooks.outcomes()):
        sys.stderr.write(f"boxwood run: process {process} imported no library that boxwood patches.\n")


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
if f"first={os.getpid()}" in os.environ.get("BOXWOOD_RUN", "").split():
    import atexit

    atexit.register(_report_if_nothing_was_patched, os.getpid())
_run_the_hidden_one()
