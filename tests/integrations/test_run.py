"""`boxwood run`, with real child processes."""

import importlib.metadata
import signal
import subprocess
import sys
import venv

import pytest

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


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGKILL])
def test_a_signal_reaches_the_command(number):
    command = [sys.executable, *RUN, "sh", "-c", "echo ready; exec sleep 120"]
    # A shell may have started the tests with SIGINT ignored.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(PATIENCE) == -number


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ([], 2, "a command is needed"),
        (["--cdua", "true"], 2, "--cdua"),
        (["no-such-command"], 127, "cannot run 'no-such-command'"),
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
    assert "imported no library" in run("--report", sys.executable, "-c", script).stderr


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
    assert "patch of mmcv" in run("--report", sys.executable, "-c", script, PYTHONPATH=with_path(tmp_path)).stderr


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
    assert "boxwood patch of mmcv" in run("--report", "sh", "-c", shell).stderr


PROGRAM = """
import multiprocessing, sys


def work():
    assert "torchvision" not in sys.modules and "boxwood.ops" not in sys.modules
    import torch
    from torchvision.ops import nms

    # torchvision's own kernel refuses this dtype.
    print(nms(torch.ones(1, 4).bfloat16(), torch.ones(1).bfloat16(), 0.5).tolist(), flush=True)


if __name__ == "__main__":
    work()
    from ultralytics.utils.nms import non_max_suppression

    print(hasattr(non_max_suppression, "_boxwood_original"), flush=True)
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
"""


def test_a_program_and_its_workers_are_patched_and_one_reports(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    result = run("--cuda", "--report", "env", sys.executable, str(tmp_path / "program.py"))
    assert result.stdout.split()[-3:] == ["[0]", "True", "[0]"]
    for line in ["boxwood run, process", "patch of torchvision", "CUDA kernels", "patch of Ultralytics"]:
        assert result.stderr.count(line) == 1, result.stderr


def test_a_program_that_patches_for_itself_stays_patched():
    script = """
import boxwood
with boxwood.patch_ultralytics() as first, boxwood.patch_torchvision() as second:
    pass
print(first, second)
"""
    result = run(sys.executable, "-c", script)
    assert "process_mask" in result.stdout
    assert "CPU kernels" in result.stdout
    assert "CUDA" not in result.stdout
    assert not result.stderr
