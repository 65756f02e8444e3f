"""`boxwood run`: starts a command whose Python processes patch each library as they import it.

The command replaces this process, so its arguments, streams, signals and exit status are its own. It inherits two
variables: `PYTHONPATH` leads each interpreter to `startup/sitecustomize.py`, and `OPTIONS` has the flags.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

OPTIONS = "BOXWOOD_RUN"
"""The variable that holds words such as `cuda`. `sitecustomize.py` reads it too."""


def run(command: Sequence[str], cuda: bool, report: bool) -> NoReturn:
    startup = str(Path(__file__).with_name("startup"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    os.environ[OPTIONS] = " ".join(["cuda"] * cuda + ["report", f"first={os.getpid()}"] * report)
    try:
        if sys.platform == "win32":
            # There a process cannot replace itself. The console sends Ctrl-C to the command too.
            child = subprocess.Popen(command)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            sys.exit(child.wait())
        # Python ignores these two, which the command would inherit.
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        os.execvp(command[0], list(command))
    except OSError as error:
        hint = f". Try `boxwood run python {command[0]}`" if command[0].endswith(".py") else ""
        print(f"boxwood run: cannot run {command[0]!r}: {error.strerror}{hint}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)  # As shells do.
