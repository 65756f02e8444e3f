"""Made-up packages, in place of libraries that are not installed."""

import importlib
import sys
from contextlib import contextmanager
from unittest import mock


@contextmanager
def installing(folder, *packages):
    """Gives a function that writes modules, by name. They hide the real ones of `packages` until the block ends."""

    def imported():
        return [name for name in sys.modules if name.split(".")[0] in packages]

    def install(modules):
        for name, source in modules.items():
            path = folder / f"{name.replace('.', '/')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)
            for package in path.relative_to(folder).parents[:-1]:
                (folder / package / "__init__.py").touch()
        importlib.invalidate_caches()

    hidden = {name: sys.modules.pop(name) for name in imported()}
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        yield install
    for name in imported():
        del sys.modules[name]
    sys.modules.update(hidden)
