"""`boxwood run`: starts a command whose Python processes patch each library as they import it.

The command replaces this process, so its arguments, streams, signals and exit status are its own. It inherits two
variables: `PYTHONPATH` leads each interpreter to `startup/sitecustomize.py`, and `OPTIONS` has the flags. For a report
this process stays instead, since only it can tell when the whole command has ended.
"""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from boxwood._integrations import counts
from boxwood._run import reporting

OPTIONS = "BOXWOOD_RUN"
"""The variable that holds words such as `cuda`. `sitecustomize.py` reads it."""


def run(command: Sequence[str], cuda: bool, report: bool) -> NoReturn:
    startup, path = str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH", "")
    if path.partition(os.pathsep)[0] != startup:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, path]))
    # Inside another `boxwood run`, its options still hold, and its report covers this command too.
    os.environ[OPTIONS] = " ".join(dict.fromkeys([*os.environ.get(OPTIONS, "").split(), *["cuda"] * cuda]))
    if not report or os.path.isdir(os.environ.get(counts.FOLDER, "")):
        if sys.platform == "win32":  # There a process cannot replace itself.
            _exit_as(_wait_for(command))
        _become(command)
    with tempfile.TemporaryDirectory(prefix="boxwood-", ignore_cleanup_errors=True) as folder:
        os.environ[counts.FOLDER] = folder
        status = _wait_for(command)
        counts.tell(reporting.report(Path(folder)))
    _exit_as(status)


def _become(command: Sequence[str]) -> NoReturn:
    # Python ignores these two, which the command would inherit.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvp(command[0], list(command))
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # A script with no first line of `#!`, which `env` gives to the shell.
            os.execv("/bin/sh", ["/bin/sh", _resolved(command[0]), *command[1:]])
        os._exit(_refuse(command[0], error))


def _resolved(program: str) -> str:
    return shutil.which(program) or program


def _refuse(program: str, error: OSError) -> int:
    hint = f". Try `boxwood run python {program}`" if program.endswith(".py") else ""
    counts.tell(f"boxwood run: cannot run {program!r}: {error.strerror}{hint}")
    return 127 if isinstance(error, FileNotFoundError) else 126  # As shells do.


def _wait_for(command: Sequence[str]) -> int:
    """Gives the exit status, or minus the signal that ended the command."""
    if sys.platform == "win32":
        # Windows looks beside the running interpreter first, where `python` is not the virtual environment's.
        try:
            process = subprocess.Popen([_resolved(command[0]), *command[1:]])
        except OSError as error:
            return _refuse(command[0], error)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The console sends Ctrl-C to the command too.
        return process.wait()
    typed = {signal.SIGINT, signal.SIGQUIT}
    passed_on = typed | {signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGPIPE}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, passed_on)
    if (child := os.fork()) == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        _become(command)

    def pass_on(number: int, _frame: object) -> None:
        if not (number in typed and _has_the_terminal()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(child, number)

    for number in passed_on:
        signal.signal(number, pass_on)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it was ignored, there would be no status to wait for.
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _has_the_terminal() -> bool:
    """Then the signals of its keys reach the command without our help."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _exit_as(status: int) -> NoReturn:
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no other action.
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)
