"""Running code in another process. The time limits only turn a hang into a failure."""

import os
import signal
import subprocess
import sys
import traceback
import warnings
from pathlib import Path

PATIENCE = 120


def python(*arguments, check=True, **environment):
    """Runs a fresh interpreter at the root of the repository."""
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def with_path(folder):
    """A `PYTHONPATH` that starts with `folder`."""
    return os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])


def in_fork(function):
    """Fails if `function` raises, crashes or hangs after a bare fork."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # forking a process that has threads is the point
        child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
