"""Switches and decorators that cannot change a result, and questions that have a true answer."""

import enum
import re
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any, Final, NamedTuple

from lightgrad import cuda
from lightgrad._core.cpu.isa import get_isa
from lightgrad._core.kernels.devices import device
from lightgrad.compat._table import Late, each, full_name, offer
from lightgrad.cuda import backend
from lightgrad.errors import ArgumentError
from lightgrad.tensor import Tensor


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *arguments, **options: value


def _decorator(function: Any = None, *arguments: Any, **options: Any) -> Any:
    """Leaves a function, class or module as it is, whether used as `@it` or as `@it(...)`."""
    return function if callable(function) else _decorator


@contextmanager
def _scope(*arguments: Any, **options: Any) -> Iterator[None]:
    yield


_no, _nothing = _answer(False), _answer(None)


# Versions


def _numbers(version: Any) -> tuple[int, ...]:
    parts = version if isinstance(version, tuple) else re.findall(r"\d+", str(version).partition("+")[0])
    return (*map(int, parts), 0, 0, 0)[:3]


class TorchVersion(str):
    """Ordered by its numbers, so that "2.13.0" comes after "2.2" and after (2, 2)."""

    def __lt__(self, other: Any) -> bool:
        return _numbers(self) < _numbers(other)

    def __gt__(self, other: Any) -> bool:
        return _numbers(self) > _numbers(other)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other


TORCH_VERSION = TorchVersion("2.13.0")  # as in _site's metadata
offer("torch_version", TorchVersion=TorchVersion)
offer("version", __version__=TORCH_VERSION, debug=False, git_version="", **each("cuda hip rocm xpu", None))

# Hints for PyTorch's compilers. A compiled call has the effects of its Python, so none needs them.

for _path in ("compiler", "_dynamo"):
    offer(_path, **each("allow_in_graph assume_constant_result disable", _decorator), reset=_nothing)
    offer(_path, **each("is_compiling is_dynamo_compiling is_exporting", _no))
offer(
    "compiler",
    compile=Late("nn._compiled.compile"),
    cudagraph_mark_step_begin=_nothing,
    set_stance=_answer(nullcontext()),
)
offer("_dynamo", **each("graph_break mark_dynamic mark_static mark_static_address", _nothing))
offer(
    "_dynamo.config",
    cache_size_limit=8,
    recompile_limit=8,
    **each("suppress_errors capture_scalar_outputs", False),
)
offer("_inductor.config", coordinate_descent_tuning=False)
offer("_inductor.config", triton=SimpleNamespace())
offer("_functorch.config")
offer("fx", wrap=lambda function_or_name: function_or_name)
offer("onnx", is_in_onnx_export=_no)
offer("nn.attention.flex_attention", _DEFAULT_SPARSE_BLOCK_SIZE=128)
offer("_C", _get_tracing_state=_nothing, _log_api_usage_once=_nothing)
offer("_C", **each("_jit_set_profiling_executor _jit_set_profiling_mode", _nothing))
offer("utils._python_dispatch", is_traceable_wrapper_subclass=_no)
offer(
    "jit",
    **each("script script_method script_if_tracing _script_if_tracing trace trace_module", _decorator),
    **each(
        "export ignore unused interface freeze optimize_for_inference _overload _overload_method", _decorator
    ),
    **each("is_scripting is_tracing", _no),
    Final=Final,
    ScriptModule=Late("nn._wrappers.ScriptModule"),
    TracerWarning=type("TracerWarning", (Warning,), {}),
    annotate=lambda the_type, the_value: the_value,
    optimized_execution=_scope,
)
offer(
    "jit",
    Error=type("Error", (Exception,), {}),
    set_fusion_strategy=_nothing,
    enable_onednn_fusion=_nothing,
    fuser=_scope,
)
offer(
    "_C",
    **each(
        """_jit_override_can_fuse_on_cpu _jit_override_can_fuse_on_gpu _jit_set_nvfuser_enabled
    _jit_set_texpr_fuser_enabled _set_graph_executor_optimize""",
        _nothing,
    ),
)
offer(
    "_jit_internal",
    **each("_copy_to_script_wrapper export ignore unused", _decorator),
    is_scripting=_no,
    Final=Final,
)
offer("_dynamo", optimize=_answer(_decorator), maybe_mark_dynamic=_nothing)
offer("_dynamo.config", verbose=False, optimize_ddp=True, patch=_scope)
for _kind in ("broadcast", "keepdim"):
    offer("utils.backcompat", **{f"{_kind}_warning": SimpleNamespace(enabled=False)})
offer("_logging", set_logs=_nothing)
offer("distributed.elastic.multiprocessing.errors", record=_decorator)

# Determinism and precision. Every result is repeatable whatever the switch says.

_chosen = SimpleNamespace(deterministic=False, warn_only=False, precision="high")


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    _chosen.deterministic, _chosen.warn_only = mode, warn_only


def set_float32_matmul_precision(precision: str) -> None:
    """Anything but "highest" lets a GPU use TF32."""
    if precision not in ("highest", "high", "medium"):
        raise ArgumentError(
            f"set_float32_matmul_precision: expected 'highest', 'high' or 'medium', got {precision!r}"
        )
    cuda.set_allow_tf32(precision != "highest")
    _chosen.precision = "high" if precision == "highest" else precision


class _CudaMatmul:
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = True
    allow_tf32 = property(lambda _: cuda.is_tf32_allowed(), lambda _, on: cuda.set_allow_tf32(on))
    fp32_precision = property(
        lambda self: "tf32" if self.allow_tf32 else "ieee",
        lambda _, name: cuda.set_allow_tf32(name == "tf32"),
    )


offer(
    "",
    use_deterministic_algorithms=use_deterministic_algorithms,
    are_deterministic_algorithms_enabled=lambda: _chosen.deterministic,
    is_deterministic_algorithms_warn_only_enabled=lambda: _chosen.warn_only,
    set_float32_matmul_precision=set_float32_matmul_precision,
    get_float32_matmul_precision=lambda: _chosen.precision if cuda.is_tf32_allowed() else "highest",
    set_flush_denormal=_no,  # PyTorch's answer where it cannot
    set_num_interop_threads=_nothing,
    set_warn_always=_nothing,
    clear_autocast_cache=_nothing,
    is_autocast_cache_enabled=_no,
    **each("has_mkl has_openmp", False),
    get_num_interop_threads=_answer(1),
)

# Back ends. There is one kernel for each job, whichever is asked for.

for _path in ("cudnn", "mkl", "mkldnn", "mps", "nnpack", "openmp", "opt_einsum"):
    offer(f"backends.{_path}", is_available=_no)
offer("backends", fp32_precision="none")
offer("backends.cudnn", enabled=True, allow_tf32=True, benchmark=False, deterministic=False)
offer("backends.cudnn", version=_nothing, flags=_scope)
offer("backends.cudnn", **{kind: SimpleNamespace(fp32_precision="tf32") for kind in ("conv", "rnn")})
offer("backends.mkldnn", enabled=True, flags=_scope)
offer("backends.cpu", get_cpu_capability=lambda: get_isa().upper().replace("BASELINE", "DEFAULT"))
offer("backends.mps", is_built=_no, is_macos_or_newer=_no, is_macos13_or_newer=_no)
offer("backends.nnpack", flags=_scope, set_flags=_nothing)
offer("backends.cuda", is_flash_attention_available=_no, preferred_linalg_library=_nothing)
offer("autograd", set_multithreading_enabled=_scope)
offer("utils.cpp_extension", CUDA_HOME=None, ROCM_HOME=None)
offer("backends.mha", get_fastpath_enabled=_no, set_fastpath_enabled=_nothing)
offer("backends.cuda", matmul=_CudaMatmul(), sdp_kernel=_scope, is_built=cuda.is_available)
for _kind in ("cudnn", "flash", "math", "mem_efficient"):
    offer("backends.cuda", **{f"enable_{_kind}_sdp": _nothing, f"{_kind}_sdp_enabled": _answer(True)})
SDPBackend = enum.Enum("SDPBackend", "MATH FLASH_ATTENTION EFFICIENT_ATTENTION CUDNN_ATTENTION", start=0)
# One generator serves all devices, so none has a state of its own.
offer("utils.checkpoint", get_device_states=lambda *tensors: ([], []), set_device_states=_nothing)
offer("utils.checkpoint", noop_context_fn=lambda: (nullcontext(), nullcontext()))
offer("nn.attention", SDPBackend=SDPBackend, sdpa_kernel=_scope)

# Devices


def _current_accelerator(check_available: bool = False) -> device | None:
    return device("cuda") if cuda.is_available() else None


def get_device_module(device: Any = None) -> Any:
    """`cuda` or `cpu`: for a device, or by default the best that there is."""
    named = "cuda" if isinstance(device, int) else str(device or _current_accelerator() or "cpu")
    return import_module(full_name(named.partition(":")[0]))


@contextmanager
def _on_gpu(device: Any) -> Iterator[None]:
    if str(device) not in ("None", "cpu"):
        cuda.set_device(device)
    yield


class _GpuIsOpen:
    """Programs read this as a flag, and a module keeps what the table gave it."""

    def __bool__(self) -> bool:
        return backend.open_device.cache_info().currsize > 0


for _path in ("mps", "xpu", "mtia"):
    offer(_path, is_available=_no, device_count=_answer(0))
    offer(_path, **each("empty_cache manual_seed", _nothing))
offer("cpu", is_available=_answer(True), device_count=_answer(1), current_device=_answer("cpu"))
offer("cpu", synchronize=_nothing, set_device=_nothing)
offer("accelerator", current_accelerator=_current_accelerator)
offer("accelerator", current_device_index=cuda.current_device, set_device_index=cuda.set_device)
offer("_C", _get_accelerator=lambda: _current_accelerator() or device("cpu"))
offer("", OutOfMemoryError=MemoryError, get_device_module=get_device_module)

offer("cuda", is_current_stream_capturing=_no, ipc_collect=_nothing, device=_on_gpu)
offer("cuda", init=cuda.synchronize, device_of=_scope)
offer("cuda", _initialized=_GpuIsOpen(), is_initialized=_GpuIsOpen().__bool__)

# Kinds of tensor that are never made


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: None = None


offer("autograd.forward_ad", unpack_dual=lambda tensor, level=None: UnpackedDualTensor(tensor))
offer("", is_inference_mode_enabled=_no)
offer("_C._functorch", **each("is_functorch_wrapped_tensor is_batchedtensor is_legacy_batchedtensor", _no))
offer("_C", _are_functorch_transforms_active=_no, _len_torch_dispatch_stack=_answer(0))

# Labels for a profiler that is not running

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU XPU MTIA CUDA HPU")
offer("profiler", record_function=_scope, ProfilerActivity=ProfilerActivity, kineto_available=_no)
offer("autograd.profiler", record_function=_scope)
offer("cuda.profiler", profile=_scope, start=_nothing, stop=_nothing)
offer("cuda.nvtx", range=_scope, **each("mark range_push range_pop", _nothing))

# Annotations

offer("types", Number=int | float | bool, Device=device | str | int | None, Tensor=Tensor)
offer("types", _int=int, _float=float, _bool=bool, _device=device, _dtype=Late("dtype"), _size=Any)
offer("nn.common_types", **{f"_size_{n}_t": int | tuple[int, ...] for n in (*"123456", "any")})
offer("jit.annotations", **each("BroadcastingList1 BroadcastingList2 BroadcastingList3", list))
offer("jit.annotations", **{name: getattr(typing, name) for name in ("Dict", "List", "Optional", "Tuple")})

# What torchvision prepares for its compiled ops, even when they did not load

offer("_C", DispatchKey=enum.Enum("DispatchKey", "AutocastCPU AutocastCUDA AutocastXPU"))
offer("_C", DispatchKeySet=lambda key: frozenset([key]))
offer("_custom_ops")
offer("_dynamo.utils", is_compile_supported=_no)
# Any subscript takes an index that `vmap` has batched.
offer("_dynamo._trace_wrapped_higher_order_op", TransformGetItemToIndex=nullcontext)
offer("fx.graph_module", _USER_PRESERVED_ATTRIBUTES_KEY="")
offer("onnx.symbolic_helper", parse_args=_answer(_decorator))
offer("onnx.symbolic_opset11")
offer("onnx", register_custom_op_symbolic=_nothing)
