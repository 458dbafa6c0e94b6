"""Event files for TensorBoard, written by tensorboardX from PyTorch's arguments."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from lightgrad._extras import require
from lightgrad.errors import UnsupportedError
from lightgrad.ops.basics import widened
from lightgrad.tensor import Tensor

__all__ = ["SummaryWriter"]

_library = require("tensorboardX", "tensorboard", "SummaryWriter")
_numbers = itertools.count()


def _on_host(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _on_host(part) for key, part in value.items()}
    return np.array(widened(value.detach()).cpu()) if isinstance(value, Tensor) else value


def _forwarded(name: str) -> Callable[..., None]:
    """A method whose arguments are the same in both libraries."""

    def method(self: SummaryWriter, *args: Any, **kwargs: Any) -> None:
        getattr(self._writer, name)(*map(_on_host, args), **_on_host(kwargs))

    method.__name__, method.__doc__ = name, getattr(_library.SummaryWriter, name).__doc__
    return method


def _pixels(images: Any) -> Any:
    """As bytes. tensorboardX would let values outside [0, 1] wrap around."""
    values = np.asarray(_on_host(images))
    return values if values.dtype == np.uint8 else (values.astype("f") * 255).clip(0, 255).astype(np.uint8)


class SummaryWriter:
    """Writes to `log_dir`, by default `runs/<time>_<host><comment>`."""

    def __init__(
        self,
        log_dir: Any = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        self.log_dir = log_dir and os.fspath(log_dir)
        self.max_queue, self.flush_secs, self.filename_suffix = max_queue, flush_secs, filename_suffix
        self._curves: dict[str, SummaryWriter] = {}
        self._current = self._opened(comment, purge_step)
        self.log_dir = self._current.logdir

    def _opened(self, comment: str = "", purge_step: int | None = None) -> Any:
        suffix = f".{os.getpid()}.{next(_numbers)}{self.filename_suffix}"  # or files of one second collide
        return _library.SummaryWriter(
            self.log_dir, comment, purge_step, self.max_queue, self.flush_secs, suffix
        )

    @property
    def _writer(self) -> Any:
        if self._current.all_writers is None:  # it has been closed
            self._current = self._opened()
        return self._current

    def _get_file_writer(self) -> Any:
        return self._writer.file_writer

    file_writer = property(_get_file_writer)

    def get_logdir(self) -> str:
        return str(self.log_dir)

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        number = np.asarray(_on_host(scalar_value), float).item()
        summary = _library.proto.summary_pb2.Summary()
        value = summary.value.add(tag=tag)
        if new_style:
            value.metadata.plugin_data.plugin_name = "scalars"
            value.tensor.dtype = "DT_DOUBLE" if double_precision else "DT_FLOAT"
            (value.tensor.double_val if double_precision else value.tensor.float_val).append(number)
        else:
            value.simple_value = number
        self.file_writer.add_summary(summary, global_step, walltime)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: dict[str, Any], global_step: Any = None, walltime: Any = None
    ) -> None:
        """Curves in one chart. Each is a run of its own, in a folder beside the events."""
        for tag, value in tag_scalar_dict.items():
            if (name := f"{main_tag.replace('/', '_')}_{tag}") not in self._curves:
                self._curves[name] = SummaryWriter(f"{self.log_dir}/{name}")
            self._curves[name].add_scalar(main_tag, value, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        if hparam_domain_discrete:
            raise UnsupportedError("add_hparams: hparam_domain_discrete is not supported")
        settings = {name: x.item() if isinstance(x, Tensor) else x for name, x in hparam_dict.items()}
        self._writer.add_hparams(settings, _on_host(metric_dict), run_name, global_step)

    def add_image(self, tag: str, img_tensor: Any, *args: Any, **kwargs: Any) -> None:
        """`global_step`, `walltime` and `dataformats="CHW"` may follow."""
        self._writer.add_image(tag, _pixels(img_tensor), *args, **kwargs)

    def add_images(self, tag: str, img_tensor: Any, *args: Any, **kwargs: Any) -> None:
        """`global_step`, `walltime` and `dataformats="NCHW"` may follow."""
        self._writer.add_images(tag, _pixels(img_tensor), *args, **kwargs)

    def add_audio(self, tag: str, snd_tensor: Any, *args: Any, **kwargs: Any) -> None:
        """`global_step`, `sample_rate=44100` and `walltime` may follow."""
        self._writer.add_audio(tag, np.squeeze(_on_host(snd_tensor)), *args, **kwargs)

    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        warnings.warn("add_graph: no graph is written, since tracing one needs TorchScript", stacklevel=2)

    add_histogram = _forwarded("add_histogram")
    add_histogram_raw = _forwarded("add_histogram_raw")
    add_text = _forwarded("add_text")
    add_figure = _forwarded("add_figure")
    add_video = _forwarded("add_video")
    add_embedding = _forwarded("add_embedding")
    add_pr_curve = _forwarded("add_pr_curve")
    add_mesh = _forwarded("add_mesh")
    add_custom_scalars = _forwarded("add_custom_scalars")

    def flush(self) -> None:
        for writer in (self._current, *self._curves.values()):
            writer.flush()

    def close(self) -> None:
        for writer in (self._current, *self._curves.values()):
            writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
