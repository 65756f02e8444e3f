"""`boxwood run`, with real child processes."""

import importlib.metadata
import os
import re
import signal
import subprocess
import sys
import venv
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from boxwood import _run
from tests.support.processes import PATIENCE, python, with_path

RUN = ["-m", "boxwood", "run"]


def run(*command, **options):
    return python(*RUN, *command, **options)


def test_there_is_a_command():
    (entry,) = importlib.metadata.distribution("boxwood").entry_points
    assert (entry.group, entry.name, entry.load().__name__) == ("console_scripts", "boxwood", "main")


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_arguments_streams_and_status_pass_through(separator):
    words = ["--cuda", "-h", "a b", "", "$HOME; *", "--", "é"]
    script = "import sys; print(sys.argv[1:], input()); print('error', file=sys.stderr); sys.exit(37)"
    command = [sys.executable, *RUN, *separator, sys.executable, "-c", script, *words]
    result = subprocess.run(command, input="typed\n", capture_output=True, encoding="utf-8", timeout=PATIENCE)
    assert (result.returncode, result.stdout, result.stderr) == (37, f"{words} typed\n", "error\n")


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGKILL, []),
        *(
            (number, options)
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE)
            for options in ([], ["--report"])
        ),
    ],
)
def test_a_signal_reaches_the_command(number, options):
    command = [sys.executable, *RUN, *options, "sh", "-c", "echo ready; exec sleep 600"]
    # A shell may have started the tests with SIGINT ignored. In a new session, it cannot have come from a terminal.
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        process.communicate(timeout=PATIENCE)  # The pipe closes only when the command has ended too.
        assert process.returncode == -number


@pytest.mark.parametrize("options", [[], ["--report"]])
def test_a_script_with_no_first_line_for_its_interpreter_goes_to_the_shell(options, tmp_path):
    (tmp_path / "train").write_text('echo "$1"; exit 3')
    (tmp_path / "train").chmod(0o755)
    result = run(*options, "train", "a b", check=False, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert (result.returncode, result.stdout) == (3, "a b\n")


def test_on_windows_the_command_is_looked_for_on_the_path(tmp_path, monkeypatch):
    (tmp_path / "python").touch(0o755)
    with monkeypatch.context() as patch, mock.patch("subprocess.Popen") as start, mock.patch("signal.signal"):
        patch.setenv("PATH", str(tmp_path))
        patch.setattr(_run, "sys", SimpleNamespace(platform="win32"))
        assert _run._wait_for(["python", "train.py"]) is start.return_value.wait.return_value
    start.assert_called_once_with([str(tmp_path / "python"), "train.py"])


@pytest.mark.parametrize(("outer", "inner"), [(["--cuda", "--report"], []), (["--report"], ["--cuda", "--report"])])
def test_a_nested_run_keeps_the_outer_options(outer, inner, tmp_path):
    (tmp_path / "mmcv.py").touch()
    script = "import mmcv, boxwood; print(boxwood.patch_mmcv())"
    result = run(*outer, sys.executable, *RUN, *inner, sys.executable, "-c", script, PYTHONPATH=with_path(tmp_path))
    assert "CUDA tensors" in result.stdout
    assert result.stderr.splitlines() == ["boxwood run: mmcv was patched in 1 process", "  No call reached boxwood."]


@pytest.mark.parametrize("command", [["true"], [sys.executable, "-I", "-c", "import mmcv.version"]])
def test_the_report_says_if_no_process_was_patched(command):
    assert "no process was patched" in run("--report", *command, check=False).stderr


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ([], 2, "a command is needed"),
        (["--cdua", "true"], 2, "--cdua"),
        (["no-such-command"], 127, "cannot run 'no-such-command'"),
        (["--report", "no-such-command"], 127, "cannot run 'no-such-command'"),
        (["examples/demo.py"], 126, "boxwood run python examples/demo.py"),
    ],
)
def test_mistakes_get_a_message(command, status, message):
    result = run(*command, check=False)
    assert result.returncode == status
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_a_child_that_imports_no_library_loads_nothing_more():
    script = "import sys; print(sorted(set(sys.modules) - {'sitecustomize'}), sys.path)"
    assert run(sys.executable, "-c", script).stdout == python("-c", script).stdout


def test_asking_whether_a_library_is_installed_does_not_import_it():
    script = """
import importlib.util, sys
assert importlib.util.find_spec("torchvision").origin and importlib.util.find_spec("ultralytics").origin
assert importlib.util.find_spec("groundingdino") is None
assert importlib.util.find_spec("mmcv")
assert "boxwood" not in sys.modules
"""
    assert "no process was patched" in run("--report", sys.executable, "-c", script).stderr


@pytest.mark.parametrize("first", ["", "import rfdetr"], ids=["at the start", "once boxwood watches"])
def test_a_librarys_loader_is_of_its_usual_class(first, tmp_path):
    (tmp_path / "rfdetr.py").touch()
    script = f"""{first}
import importlib.machinery, importlib.util
assert isinstance(importlib.util.find_spec("torchvision").loader, importlib.machinery.SourceFileLoader)
"""
    run(sys.executable, "-c", script, PYTHONPATH=with_path(tmp_path))


@pytest.mark.parametrize("command", ["true", "no-such-command"])
def test_nothing_goes_to_the_output_if_standard_error_is_closed(command):
    words = ["sh", "-c", '"$@" 2>&-; echo $?', "sh", sys.executable, *RUN, "--report", command]
    output = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE).stdout
    assert output == ("0\n" if command == "true" else "127\n")


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine'); MINE = 1")
    script = "import sitecustomize; print(sitecustomize.MINE)"
    nested = [sys.executable, *RUN, sys.executable, "-c", script]
    # Once in each of the three interpreters.
    assert run(*nested, PYTHONPATH=with_path(tmp_path), PYTHONUNBUFFERED="1").stdout.split() == ["mine"] * 3 + ["1"]


def test_a_library_that_cannot_be_patched_is_left_alone_with_a_word(tmp_path):
    (tmp_path / "ultralytics.py").write_text("import sys; sys.modules['torch'] = None")
    result = run(sys.executable, "-c", "import ultralytics; print('went on')", PYTHONPATH=with_path(tmp_path))
    assert result.stdout == "went on\n"
    assert "ultralytics is left alone" in result.stderr


def test_a_compiled_mmcv_on_a_torch_that_is_too_old_goes_on(tmp_path):
    (tmp_path / "mmcv/ops").mkdir(parents=True)
    for name in ("__init__", "ops/__init__", "ops/multi_scale_deform_attn"):
        (tmp_path / f"mmcv/{name}.py").touch()
    (tmp_path / "torchvision.py").touch()
    script = "import sys; sys.modules['torch'] = None; import mmcv.ops.multi_scale_deform_attn, torchvision"
    told = run("--report", sys.executable, "-c", script, PYTHONPATH=with_path(tmp_path)).stderr
    assert "keeps its own code: boxwood's operators do not load" in told
    assert "torchvision is left alone" in told


def test_another_thread_may_be_importing_what_boxwood_needs(tmp_path):
    """Here that is `typing`, which stops halfway until the main thread is importing a library."""
    script = """
import sys, threading, time

class Slow:
    def find_spec(self, name, path, target=None):
        if name == "typing":
            sys.meta_path.remove(self)
            spec = importlib.machinery.PathFinder.find_spec(name)
            execute = spec.loader.exec_module
            steps = [halfway.set, lambda: time.sleep(0.3), lambda: __import__("colorsys")]
            spec.loader.exec_module = lambda module: ([step() for step in steps], execute(module))
            return spec

import importlib.machinery
halfway = threading.Event()
sys.modules.pop("typing", None)
sys.meta_path.insert(0, Slow())
threading.Thread(target=__import__, args=["typing"]).start()
halfway.wait()
import mmcv
"""
    (tmp_path / "mmcv.py").touch()
    assert "mmcv was patched" in run("--report", sys.executable, "-c", script, PYTHONPATH=with_path(tmp_path)).stderr


def test_the_attention_extension_is_supplied():
    script = """
import importlib.util, sys
assert importlib.util.find_spec("MultiScaleDeformableAttention") and "boxwood" not in sys.modules
import MultiScaleDeformableAttention as extension
assert extension.ms_deform_attn_forward and extension is sys.modules["MultiScaleDeformableAttention"]
"""
    assert "MultiScaleDeformableAttention is supplied" in run("--report", sys.executable, "-c", script).stderr


def test_an_environment_without_boxwood_gets_the_commands_own(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    (tmp_path / "mmcv.py").touch()
    (tmp_path / "boxwood").mkdir()  # As a clone would be.
    # Only the first entry is boxwood's doing.
    shell = f'PYTHONPATH="${{PYTHONPATH%%:*}}:{tmp_path}" {tmp_path}/other/bin/python -c "import mmcv"'
    assert "mmcv was patched" in run("--report", "sh", "-c", shell).stderr


PROGRAM = """
import multiprocessing, os, signal, sys


def work(end=lambda: None):
    import torch
    from torchvision.ops import box_iou, nms

    # torchvision's own kernel refuses this dtype.
    print(nms(torch.ones(1, 4).bfloat16(), torch.ones(1).bfloat16(), 0.5).tolist(), flush=True)
    box_iou(*torch.ones(2, 1, 4, device="meta"))
    end()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    assert "boxwood" not in sys.modules
    work()
    for method in ("spawn", "fork"):
        worker = multiprocessing.get_context(method).Process(target=work, args=[die])
        worker.start()
        worker.join()
"""


def test_the_report_sums_over_all_workers_however_they_end(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    result = run("--report", "env", sys.executable, str(tmp_path / "program.py"))
    assert result.stdout.split() == ["[0]"] * 3
    assert result.stderr.splitlines()[-4:] == [
        "boxwood run: torchvision was patched in 2 processes",
        "  torchvision.ops.boxes.box_iou: took 0, passed on 3",
        "    3 because a tensor is on meta",
        "  torchvision::nms: took 3, passed on 0",
    ]


def test_a_program_that_patches_for_itself_stays_patched():
    script = """
import boxwood
with boxwood.patch_all(cuda=True), boxwood.patch_ultralytics() as first, boxwood.patch_torchvision() as second:
    pass
print(first, second)
"""
    result = run(sys.executable, "-c", script)
    assert result.stdout.count("CPU tensors") == 2
    assert "CUDA" not in result.stdout
    assert not result.stderr


def assert_same(actual, expected):
    if isinstance(expected, torch.Tensor | np.ndarray | float):
        assert type(actual) is type(expected)
        torch.testing.assert_close(actual, expected, **({"rtol": 0, "atol": 2e-6} if type(actual) is float else {}))
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert (type(actual), len(actual)) == (type(expected), len(expected))
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert (type(actual), actual) == (type(expected), expected)


def test_a_program_gives_the_same_with_and_without(tmp_path):
    """One test for all of `programs/`, since most of its time goes to the imports of two processes."""
    from boxwood._integrations.rfdetr import masks as rfdetr
    from boxwood._integrations.sam.packages import ROWS as SAM
    from boxwood._integrations.torchvision.patching import ROWS as TORCHVISION
    from boxwood._integrations.transformers import segmentation
    from boxwood._integrations.transformers.tracking import ROWS as TRACKING
    from boxwood._integrations.ultralytics.patching import ROWS as ULTRALYTICS
    from tests.support import losses, segmenters

    python("-m", "tests.integrations.programs", tmp_path / "without")
    report = run("--report", sys.executable, "-m", "tests.integrations.programs", tmp_path / "with").stderr
    actual, expected = (torch.load(tmp_path / name, weights_only=False) for name in ("with", "without"))
    faults = []
    for name in expected:
        try:
            for outcome in (expected[name], actual[name]):
                assert not isinstance(outcome, str), outcome
            assert_same(actual[name], expected[name])
        except AssertionError as error:
            faults.append(f"{name}: {error}")
    assert not faults, "\n\n".join(faults)
    assert re.findall(r"(\S+) keeps its own code", report) == ["mmcv._ext"]
    taken = set(re.findall(r"  (\S+): took [1-9]", report))
    rows = [*TORCHVISION, *ULTRALYTICS, *SAM, *TRACKING, rfdetr.ROW, segmentation.GENERATION]
    rows += losses.transformers_rows()
    rows += [row for module in segmenters.processor_modules() for row in segmentation.rows_in(module)]
    assert {row.name for row in rows if row.ours} - taken == {
        "torchvision.ops.roi_align.roi_align",  # It is only for a GPU.
        # These two give what the library would on a GPU, and not what it does here.
        *(row.name for row in TRACKING if not row.trial),
    }
    others = sorted(name.partition(".")[0] for name in taken - {row.name for row in rows} if "::" not in name)
    assert others == ["mmcv", "rfdetr", *["transformers"] * 3]
