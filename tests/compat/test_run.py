"""`lightgrad run` and `install`, each in processes of their own, since neither can be undone."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.scripts import ROOT

RUN = ("-m", "lightgrad", "run")


@pytest.fixture
def python(tmp_path):
    def start(*arguments, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(tmp_path)])}
        command = [sys.executable, *arguments]
        options = {"capture_output": True, "text": True, "timeout": 300}
        return subprocess.run(command, cwd=tmp_path, env=environment, **options)

    return start


def check(done):
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("start", [["program.py"], ["-m", "program"]], ids=["script", "module"])
def test_a_program_sees_and_does_what_it_would_under_python(python, start):
    program = """
        import pickle, sys
        class Point: pass
        print(__name__, __file__, sys.argv, sys.path[0], type(pickle.loads(pickle.dumps(Point()))))
        sys.exit(7) if "-m" in sys.orig_argv else 1 / 0
    """
    ours, theirs = (python(*prefix, *start, "--help", "--", "x", program=program) for prefix in (RUN, ()))
    assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)
    assert ours.returncode and "__main__" in ours.stdout


def test_an_option_that_would_bring_pytorch_back_is_refused(python):
    done = python(*RUN, "-I", "program.py")
    assert done.returncode == 2 and "usage: lightgrad run" in done.stderr


def test_torch_is_lightgrad_in_the_program_and_its_children(python):
    program = """
        import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
        assert importlib.util.find_spec("torch") and importlib.metadata.version("torch") == "2.13.0"
        import torch.nn.functional as F
        import torch.nn.modules.linear, torch.distributed.fsdp
        from torch.utils.data.dataloader import DataLoader
        import lightgrad, torch

        def check(index):
            assert torch is lightgrad and F is lightgrad.nn.functional and sys.customised
            assert torch.nn.modules.linear.Linear is lightgrad.nn.Linear
            assert DataLoader is lightgrad.utils.data.DataLoader
            assert F.__spec__.name == "lightgrad.nn.functional"

        if __name__ == "__main__":
            check(0)
            for method in ("spawn", "forkserver"):
                torch.multiprocessing.spawn(check, start_method=method)
            subprocess.run([sys.executable, "-c", "import program; program.check(0)"], check=True)
            assert torch.__version__ == "2.13.0" and "2.2" < torch.__version__ < (2, 14)
            assert f"{torch.float32} {torch.ones(2).shape}" == "torch.float32 torch.Size([2])"
            assert importlib.util.find_spec("torch.nn.absent") is None and not hasattr(torch, "npu")
    """
    check(python(*RUN, "program.py", program=program, sitecustomize="import sys; sys.customised = True"))


def test_install_reaches_loaded_modules_and_children_and_nothing_happens_before(python):
    program = """
        import importlib.util, subprocess, sys
        import lightgrad.compat, lightgrad.nn
        lightgrad.backends.cudnn.benchmark = True
        spec = importlib.util.find_spec("torch")
        assert "torch" not in sys.modules and (spec is None or "_site" not in spec.origin)

        sys.modules["torch"] = sys
        try:
            lightgrad.compat.install()
        except RuntimeError as error:
            print(error)
        del sys.modules["torch"]

        lightgrad.compat.install()
        lightgrad.compat.install()
        import torch
        assert torch is lightgrad and torch.nn.parameter.Parameter is torch.nn.Parameter
        subprocess.run([sys.executable, "-c", "import torch; assert torch.compat.install"], check=True)
    """
    check(done := python("program.py", program=program))
    assert "PyTorch has been imported already" in done.stdout


def test_errors_say_what_is_lacking_and_what_is_near(python):
    expected = {
        "torch.gelu": "has no torch.gelu. The nearest that it has: torch.nn.functional.gelu",
        "torch.ones(1).cumsumm()": "has no Tensor.cumsumm. The nearest that it has: Tensor.cumsum",
        "import torch.nn.functionl": "The nearest that it has: torch.nn.functional",
        "from torch.nn import Sequental": "The nearest that it has: torch.nn.Sequential",
        "torch.ones(1).to_sparse()": "does not support sparse tensors",
        "torch.jit.script(torch.nn.ReLU()).save('x')": "does not support TorchScript",
        "torch.ops.load_library('ops.so')": "ops.so is compiled against PyTorch",
    }
    program = """
        import sys, torch.nn
        for line in sys.argv[1:]:
            try:
                exec(line)
            except (AttributeError, ImportError):
                sys.excepthook(*sys.exc_info())
    """
    reports = python(*RUN, "program.py", *expected, program=program).stderr.split("Traceback")[1:]
    for words, report in zip(expected.values(), reports, strict=True):
        assert words in report


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="builds an ELF library")
def test_an_extension_that_links_to_pytorch_is_refused_before_any_of_it_runs(python, tmp_path):
    (tmp_path / "crash.c").write_text("__attribute__((constructor)) void start(void) { __builtin_trap(); }")
    compile = "gcc -shared -fPIC crash.c -Wl,--no-as-needed -L. -o".split()  # noqa: SIM905
    subprocess.run([*compile, "libc10.so"], cwd=tmp_path, check=True)
    subprocess.run([*compile, "kernels.so", "-lc10", f"-Wl,-rpath,{tmp_path}"], cwd=tmp_path, check=True)
    done = python(*RUN, "-c", "import torch, _csv, kernels")
    assert done.returncode == 1 and "kernels is compiled against PyTorch" in done.stderr


def test_libraries_see_pytorchs_names_and_pickles_keep_ours(python):
    program = """
        import pickle, torch
        from torch import special
        from lightgrad import fft
        assert torch.__name__ == torch.Tensor.__module__ == "torch"
        assert torch.nn.Parameter.__module__ == "torch.nn.parameter"
        assert (special.__name__, fft.__name__) == ("lightgrad.special", "lightgrad.fft")
        marked = torch.ones(2)
        marked.note = "kept"
        things = [marked, torch.nn.Linear(1, 1), torch.add, torch.float32]
        torch.save(things[:2], "things.pt")
        assert torch.load("things.pt", weights_only=False)[0].note == "kept"
        open("things.pickle", "wb").write(pickle.dumps(things))
    """
    check(python(*RUN, "program.py", program=program))
    reader = """
        import pickle, sys
        sys.modules["torch"] = None
        marked, layer, add, dtype = pickle.load(open("things.pickle", "rb"))
        import lightgrad
        assert type(marked) is lightgrad.Tensor and marked.note == "kept" and add is lightgrad.add
        assert type(layer.weight) is lightgrad.nn.Parameter
    """
    check(python("reader.py", reader=reader))


def test_output_can_be_unbuffered(python):
    check(python(*RUN, "-u", "-c", "import sys; assert sys.stdout.write_through"))
    assert python(*RUN, "-u", "-I", "program.py").returncode == 2


def test_torchvision_gets_an_nms(python, tmp_path):
    (tmp_path / "torchvision/ops").mkdir(parents=True)
    (tmp_path / "torchvision/ops/boxes.py").write_text("nms = None")
    check(python(*RUN, "-c", "import torch, torchvision.ops.boxes as boxes; assert callable(boxes.nms)"))
