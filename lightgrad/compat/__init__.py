"""Makes `import torch` give lightgrad, for programs that are not yours to edit. See docs/run.md."""

import os
import sys

from lightgrad._core.kernels import dtypes
from lightgrad.compat import _hints, _importer
from lightgrad.compat._switches import TORCH_VERSION

__all__ = ["environment", "install"]

# It holds `torch` and its package metadata. Child processes inherit it on their search path, which needs no
# sitecustomize, and costs nothing to those that never import torch.
_SITE = os.path.join(os.path.dirname(__file__), "_site")


def install() -> None:
    """Makes `torch` lightgrad, here and in child processes. Call it before anything imports torch."""
    package = sys.modules["lightgrad"]
    if sys.modules.get("torch") is package:
        return
    if sys.modules.get("torch") is not None:
        raise RuntimeError(
            "lightgrad.compat.install: PyTorch has been imported already. Call install() before importing "
            "torch or a library that uses it; in a notebook, restart the kernel first"
        )
    os.environ["PYTHONPATH"] = environment()["PYTHONPATH"]
    if _SITE not in sys.path:
        sys.path.insert(1, _SITE)
    if any(name.endswith(("_RANK", "_PROCID")) for name in os.environ):
        from lightgrad.distributed import _launch

        _launch.export_place()
    _importer.answer_for_torch()
    _hints.explain_uncaught_errors()
    # Libraries check the name. The spec and the submodules keep ours, so imports lead where they did.
    vars(package).update(__name__="torch", __version__=TORCH_VERSION)
    dtypes.shown_package = "torch"
    sys.modules["torch"] = package


def environment() -> dict[str, str]:
    """This process's environment variables, changed so that `torch` is lightgrad in a Python given them."""
    inherited = os.environ.get("PYTHONPATH")
    others = [entry for entry in inherited.split(os.pathsep) if entry != _SITE] if inherited else []
    return {**os.environ, "PYTHONPATH": os.pathsep.join([_SITE, *others])}
