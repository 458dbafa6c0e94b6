"""Older spellings, and small helpers that PyTorch does not document but that its libraries import."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from importlib import import_module
from typing import Any

from lightgrad import amp, cuda
from lightgrad._core.kernels.devices import device
from lightgrad._core.kernels.dtypes import dtype
from lightgrad.autograd import anomaly
from lightgrad.compat._table import NAMES, each, offer
from lightgrad.errors import ShapeError
from lightgrad.interop import printing
from lightgrad.interop.data import as_tensor
from lightgrad.ops import intercepting
from lightgrad.ops.intercepting import has_torch_function
from lightgrad.tensor import Tensor


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


def _check_with(error_type: type[Exception], cond: Any, message: Any = None) -> None:
    if not (cond.all() if isinstance(cond, Tensor) else cond):
        raise error_type(message() if callable(message) else message or "a check has failed")


def _parse_to(*arguments: Any, **options: Any) -> tuple[Any, Any, bool, Any]:
    """The device, dtype, `non_blocking` and memory format that a call of `to` names."""
    given = [*arguments, *options.values()]
    given += [part for x in given if isinstance(x, Tensor) for part in (x.device, x.dtype)]
    place = next((device(x) for x in given if type(x) in (device, str, int)), None)
    kind = next((x for x in given if isinstance(x, dtype)), None)
    return place, kind, any(x is True for x in given), options.get("memory_format")


@contextmanager
def printoptions(**options: Any) -> Iterator[None]:
    before = dict(printing._options)
    printing.set_printoptions(**options)
    try:
        yield
    finally:
        printing._options.update(before)


def _sample_dirichlet(concentration: Tensor) -> Any:
    return import_module("lightgrad.distributions").Dirichlet(concentration).sample()


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    for entries in (state_dict, getattr(state_dict, "_metadata", {})):
        for key in list(entries):
            is_root = entries is not state_dict and key == prefix.rstrip(".")
            if is_root or key.startswith(prefix):
                entries[key[len(prefix) :]] = entries.pop(key)


def _offer_older_amp(device: str) -> None:
    """`amp` as it was spelt with the device in its path."""

    class autocast(amp.autocast):
        def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> None:
            super().__init__(device, dtype, enabled)

    class GradScaler(amp.GradScaler):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(device, *arguments, **options)

    offer(f"{device}.amp", autocast=autocast, GradScaler=GradScaler)
    offer(f"{device}.amp.autocast_mode", autocast=autocast)
    offer(f"{device}.amp.grad_scaler", GradScaler=GradScaler)


_offer_older_amp("cpu")
_offer_older_amp("cuda")
offer("cuda.amp", custom_fwd=partial(amp.custom_fwd, device_type="cuda"))
offer("cuda.amp", custom_bwd=partial(amp.custom_bwd, device_type="cuda"))
offer("nn.modules.utils", _ntuple=_ntuple, _single=_ntuple(1), _pair=_ntuple(2), _triple=_ntuple(3))
offer("nn.modules.utils", _quadruple=_ntuple(4))
offer("", _check_with=_check_with, _check=partial(_check_with, RuntimeError))
offer("", _check_tensor_all_with=_check_with, _check_tensor_all=partial(_check_with, RuntimeError))
offer("", _assert=partial(_check_with, AssertionError), _assert_async=partial(_check_with, RuntimeError))
offer("", _sample_dirichlet=_sample_dirichlet)
offer("", is_autocast_cpu_enabled=partial(amp.is_autocast_enabled, "cpu"))
offer("", get_autocast_cpu_dtype=partial(amp.get_autocast_dtype, "cpu"))
offer("", get_autocast_gpu_dtype=partial(amp.get_autocast_dtype, "cuda"))
offer("nn.modules.utils", consume_prefix_in_state_dict_if_present=consume_prefix_in_state_dict_if_present)
offer(
    "overrides",
    handle_torch_function=intercepting.handle_torch_function,
    has_torch_function=has_torch_function,
    has_torch_function_unary=lambda value: has_torch_function([value]),
    has_torch_function_variadic=lambda *values: has_torch_function(values),
    is_tensor_like=lambda value: isinstance(value, Tensor) or hasattr(value, "__torch_function__"),
)
offer(
    "_C",
    **each("DisableTorchFunction DisableTorchFunctionSubclass", intercepting.subclasses_as_plain_tensors),
)
offer("_C", _disabled_torch_function_impl=intercepting.call_without_overrides)
offer("_C", _TensorMeta=type(Tensor))
offer("_C._nn", _parse_to=_parse_to)
offer("_tensor_str", printoptions=printoptions)
offer("distributed", is_torchelastic_launched=lambda: "TORCHELASTIC_RUN_ID" in os.environ)
offer("distributed.constants", default_pg_timeout=timedelta(minutes=30))


def _unflatten_dense_tensors(flat: Tensor, tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(map(Tensor.view_as, flat.split([x.numel() for x in tensors]), tensors))


def typename(obj: Any) -> str:
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    path = f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")
    return str(obj.type()) if isinstance(obj, Tensor) else path


offer("", typename=typename)
offer("_utils", _unflatten_dense_tensors=_unflatten_dense_tensors)
offer("__config__", show=lambda: "lightgrad, USE_MKL=OFF", parallel_info=lambda: "lightgrad's thread pool")
offer("serialization", DEFAULT_PROTOCOL=2)
offer("utils.data._utils.collate", np_str_obj_array_pattern=re.compile("[OSUa]"))
offer("jit", Attribute=lambda value, type: value)  # what a module that has been scripted holds
offer("cuda", _lazy_call=lambda callable, **options: callable() if cuda.is_available() else None)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """For torchvision: the indices of the boxes, best first, that no better one kept overlaps too much."""
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise ShapeError(f"nms: expected boxes (n, 4) and scores (n,), got {boxes.shape} and {scores.shape}")
    order = scores.cpu().argsort(descending=True, stable=True)
    corners = (boxes if boxes.element_size() > 2 else boxes.float()).detach().cpu()
    left, top, right, bottom = corners[order].T.contiguous()
    areas = (right - left) * (bottom - top)
    dropped = order < 0
    for i in range(len(order)):
        if not dropped[i]:
            rest = slice(i + 1, None)
            width = (right[rest].minimum(right[i]) - left[rest].maximum(left[i])).relu()
            shared = width * (bottom[rest].minimum(bottom[i]) - top[rest].maximum(top[i])).relu()
            dropped[rest] |= shared / (areas[i] + areas[rest] - shared) > iou_threshold
    return order[~dropped].to(boxes.device)


def memory_stats(device: Any = None) -> dict[str, int]:
    """The counts that `cuda` has functions for, under PyTorch's keys."""
    return {
        f"{kind}_bytes.all.{when}": getattr(cuda, f"{prefix}memory_{kind}")(device)
        for kind in ("allocated", "reserved")
        for when, prefix in (("current", ""), ("peak", "max_"))
    }


offer("cuda", memory_stats=memory_stats)
offer("cuda", memory_summary=lambda device=None, abbreviated=False: str(memory_stats(device)))


def _addindent(s_: str, numSpaces: int) -> str:
    return s_.replace("\n", "\n" + " " * numSpaces)


def _list_with_default(out_size: Any, defaults: list[int]) -> Any:
    if isinstance(out_size, int):
        return out_size
    return [
        old if new is None else new for new, old in zip(out_size, defaults[-len(out_size) :], strict=True)
    ]


def legacy_get_string(size_average: bool | None, reduce: bool | None, emit_warning: bool = True) -> str:
    return "none" if reduce in (False, 0) else "sum" if size_average in (False, 0) else "mean"


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)


def assert_allclose(
    actual: Any, expected: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = True, msg: str = ""
) -> None:
    actual = as_tensor(actual)
    expected = as_tensor(expected, dtype=None if isinstance(expected, Tensor) else actual.dtype)
    if rtol is None and atol is None:
        by_size = {2: (1e-3, 1e-3), 4: (1e-4, 1e-5), 8: (1e-5, 1e-8)}
        rtol, atol = max(by_size[x.itemsize] if x.is_floating_point() else (0, 0) for x in (actual, expected))
    check = import_module("lightgrad.testing").assert_close
    check(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg or None)


offer("nn.modules.module", _addindent=_addindent)
offer("nn.modules.utils", _list_with_default=_list_with_default)
offer("nn.modules.utils", _reverse_repeat_tuple=lambda t, n: tuple(x for x in t[::-1] for _ in range(n)))
offer("nn._reduction", legacy_get_string=legacy_get_string, get_enum=("none", "mean", "sum").index)
offer("nn.functional", _single=_ntuple(1), _pair=_ntuple(2), _triple=_ntuple(3))
offer("nn.functional", **{name: f for name, f in NAMES["overrides"].items() if "torch_function" in name})
offer("utils.checkpoint", detach_variable=detach_variable)
offer("testing", assert_allclose=assert_allclose)
offer("", newaxis=None, sym_int=int, sym_float=float, sym_max=max, sym_min=min)
offer("", _shape_as_tensor=lambda input: as_tensor(input.shape).long())
offer("onnx.operators", shape_as_tensor=NAMES[""]["_shape_as_tensor"])
offer("", _standard_gamma=lambda input: import_module("lightgrad.distributions").Gamma(input, 1.0).rsample())
offer("", is_anomaly_enabled=lambda: anomaly._detector.enabled)
offer("", is_storage=lambda obj: isinstance(obj, import_module("lightgrad.storage").UntypedStorage))
offer("serialization", default_restore_location=lambda storage, location: storage.to(device=location))
offer("serialization", SourceChangeWarning=type("SourceChangeWarning", (Warning,), {}))
offer(
    "utils.data._utils.collate", default_collate_err_msg_format="default_collate: cannot stack samples of {}"
)
offer("optim.lr_scheduler", EPOCH_DEPRECATION_WARNING="Call the scheduler's step() without an epoch.")
offer("distributed", get_global_rank=lambda group, group_rank: group.ranks[group_rank])
offer("distributed", get_group_rank=lambda group, global_rank: group.ranks.index(global_rank))
offer("utils.collect_env", get_pretty_env_info=lambda: f"lightgrad on Python {sys.version}")
