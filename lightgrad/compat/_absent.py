"""Names that libraries import but seldom use. They import, and raise when they are used.

Each is a class, so that it can stand in an annotation, an `isinstance` or a list of bases.
"""

from types import SimpleNamespace
from typing import Any, NoReturn

from lightgrad.compat._table import full_name, offer
from lightgrad.errors import UnsupportedError


class ExtensionError(ImportError):
    def __init__(self, library: object) -> None:
        super().__init__(f"{library} is compiled against PyTorch's C++ library, so lightgrad cannot load it")


class _NoMember(UnsupportedError, AttributeError):
    """A probe with `hasattr` gets no for an answer."""


class _Absent(type):
    _refusal: str

    def __call__(cls, *arguments: Any, **options: Any) -> NoReturn:
        raise UnsupportedError(cls._refusal)

    def __getattr__(cls, name: str) -> NoReturn:
        raise _NoMember(cls._refusal)

    def __getitem__(cls, parameters: Any) -> "_Absent":
        return cls

    def __repr__(cls) -> str:
        return f"<{cls._refusal}>"


def _leave_out(what: str, listing: str) -> None:
    """`listing` has entries such as "fx: Proxy Node;", each a module and its names."""
    for entry in listing.split(";"):
        path, names = map(str.strip, entry.split(":"))
        for name in names.split():
            refusal = f"{full_name(path, 'torch')}.{name}: lightgrad does not support {what}"
            offer(path, **{name: _Absent(name, (), {"_refusal": refusal, "__module__": full_name(path)})})


def _load_library(path: object) -> NoReturn:
    raise ExtensionError(path)


# Tensor's methods, for the note on an uncaught AttributeError.
METHODS = {
    "sparse tensors": "to_sparse to_sparse_coo to_sparse_csr to_sparse_csc sparse_mask coalesce",
    "quantised dtypes": "int_repr dequantize q_scale q_zero_point qscheme",
}

offer("ops", load_library=_load_library)
_leave_out(
    "sparse tensors",
    """: sparse_coo_tensor sparse_csr_tensor sparse_csc_tensor sparse_bsr_tensor sparse_compressed_tensor spmm
    smm hspmm dsmm sspaddmm sparse_csc sparse_bsr sparse_bsc;
    sparse: DoubleTensor FloatTensor HalfTensor LongTensor Tensor addmm mm softmax sum; optim: SparseAdam""",
)
_leave_out(
    "quantised dtypes",
    """: qint8 qint32 quint8 quint4x2 quantize_per_tensor quantize_per_channel dequantize;
    quantization: DeQuantStub QuantStub convert fuse_modules prepare quantize_dynamic;
    ao.quantization: DeQuantStub QuantStub convert fuse_modules prepare quantize_dynamic;
    quantization: QConfig get_default_qconfig prepare_qat;
    ao.quantization: QConfig get_default_qconfig prepare_qat;
    nn.quantized: FloatFunctional; ao.nn.quantized: FloatFunctional; nn.intrinsic: ConvBn2d ConvBnReLU2d""",
)
_leave_out(
    "this dtype",
    """: float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2 complex32
    uint16 uint32 uint64""",
)
_leave_out(
    "TorchScript's files and graphs",
    """jit: load save ScriptFunction RecursiveScriptModule; _C: Graph Value;
    : PyTorchFileReader TensorType Graph Node Value;
    jit: CompilationUnit TracedModule TopLevelTracedModule _get_trace_graph fork wait;
    utils.mobile_optimizer: optimize_for_mobile""",
)
_leave_out("ONNX export", "onnx: export ONNXProgram OperatorExportTypes TrainingMode")
_leave_out(
    "capturing graphs",
    """export: Dim ExportedProgram export load save; _dynamo.eval_frame: OptimizedModule;
    _dynamo: OptimizedModule; fx: Graph GraphModule Interpreter Node Proxy Tracer symbolic_trace;
    cuda: CUDAGraph graph;
    fx.graph_module: GraphModule _CodeOnlyModule _copy_attr; fx.node: Node Target map_arg; fx.proxy: Proxy;
    _higher_order_ops.associative_scan: associative_scan;
    : SymBool SymFloat SymInt; _subclasses: FakeTensor; _subclasses.fake_tensor: FakeTensor""",
)
_leave_out(
    "PyTorch's dispatcher",
    """library: Library; overrides: TorchFunctionMode;
    utils._python_dispatch: TorchDispatchMode""",
)
_leave_out(
    "PyTorch's C++ extensions",
    """utils.cpp_extension: BuildExtension CppExtension CUDAExtension load load_inline;
    utils.file_baton: FileBaton""",
)
_leave_out(
    "streams and events",
    """cuda: Event Stream StreamContext current_stream default_stream stream; : Event Stream;
    cuda.streams: Event Stream""",
)
_leave_out(
    "PyTorch's profiler; use lightgrad.profile",
    """profiler: ProfilerAction profile schedule tensorboard_trace_handler;
    autograd.profiler: EventList emit_nvtx""",
)
_leave_out("dual tensors; use func.jvp", "autograd.forward_ad: dual_level make_dual")
_leave_out("nested tensors", "nested: as_nested_tensor nested_tensor to_padded_tensor")
_leave_out("data pipes", "utils.data: IterDataPipe MapDataPipe functional_datapipe")
_leave_out("this optimizer", "optim: Adafactor")
_leave_out("PyTorch's timers; use timeit", "utils.benchmark: Compare Timer")
_leave_out(
    "this part of torch.distributed",
    """distributed: FileStore P2POp PrefixStore Store TCPStore all_to_all batch_isend_irecv reduce_scatter
    reduce_scatter_tensor scatter_object_list;
    distributed.checkpoint: FileSystemReader FileSystemWriter load save;
    distributed.checkpoint.state_dict: StateDictOptions get_model_state_dict get_state_dict set_state_dict;
    distributed.algorithms._checkpoint.checkpoint_wrapper: CheckpointImpl apply_activation_checkpointing
    checkpoint_wrapper""",
)
_leave_out("running a repository's hubconf.py", "hub: help list load")
_leave_out(
    "flex attention; use scaled_dot_product_attention",
    "nn.attention.flex_attention: AuxRequest BlockMask and_masks create_block_mask flex_attention or_masks",
)
_leave_out(
    "sharding a model; use DistributedDataParallel",
    """distributed.fsdp: BackwardPrefetch CPUOffload CPUOffloadPolicy FSDPModule FullStateDictConfig
    FullyShardedDataParallel MixedPrecision MixedPrecisionPolicy OffloadPolicy ShardingStrategy StateDictType
    fully_shard;
    distributed.fsdp.fully_sharded_data_parallel: BackwardPrefetch CPUOffload FullStateDictConfig
    FullyShardedDataParallel MixedPrecision ShardingStrategy StateDictType;
    distributed.fsdp.wrap: ModuleWrapPolicy enable_wrap lambda_auto_wrap_policy size_based_auto_wrap_policy
    transformer_auto_wrap_policy wrap; distributed.fsdp.sharded_grad_scaler: ShardedGradScaler;
    distributed.tensor.parallel: ColwiseParallel RowwiseParallel SequenceParallel parallelize_module;
    distributed._composable.fsdp: fully_shard; distributed.device_mesh: DeviceMesh init_device_mesh;
    distributed.tensor: DTensor distribute_tensor;
    distributed.tensor._utils: compute_local_shape_and_global_offset;
    distributed: DeviceMesh init_device_mesh all_to_all_single get_process_group_ranks;
    distributed._functional_collectives: all_to_all_single_autograd wait_tensor;
    distributed.algorithms.ddp_comm_hooks.default_hooks: bf16_compress_hook bf16_compress_wrapper
    fp16_compress_hook fp16_compress_wrapper;
    distributed.algorithms.ddp_comm_hooks.powerSGD_hook: batched_powerSGD_hook powerSGD_hook;
    distributed.algorithms.join: Join; distributed.optim: ZeroRedundancyOptimizer""",
)
# Plans for sharding are written down at import. They do nothing without a DTensor.
_placements = {
    name: type(name, (SimpleNamespace,), {"__init__": lambda self, dim=None: setattr(self, "dim", dim)})
    for name in ("Partial", "Placement", "Replicate", "Shard", "_StridedShard")
}
offer("distributed.tensor", **_placements)
offer("distributed.tensor.placement_types", **_placements)
_leave_out("fractional max pooling", "nn: FractionalMaxPool2d FractionalMaxPool3d")
_leave_out("futures", "futures: Future collect_all wait_all; : Future")
_leave_out("remote calls", "distributed.rpc: RRef init_rpc remote rpc_async rpc_sync shutdown")
offer("distributed.rpc", is_available=lambda: False)
_leave_out("gradients of collectives", "distributed.nn: all_gather all_reduce")
_leave_out("gradients of collectives", "distributed.nn.functional: all_gather all_reduce")
_leave_out(
    "several GPUs in one process",
    """nn.parallel.scatter_gather: gather scatter scatter_kwargs;
    nn.parallel: gather parallel_apply replicate scatter;
    nn.parallel.replicate: replicate; nn.parallel.parallel_apply: get_a_var parallel_apply;
    nn.parallel._functions: Broadcast Gather ReduceAddCoalesced Scatter _get_stream;
    cuda.comm: broadcast broadcast_coalesced gather reduce_add reduce_add_coalesced scatter""",
)
_leave_out(
    "this private part of PyTorch",
    """_tensor_str: PRINT_OPTS _tensor_str; autograd.profiler: EventList;
    autograd.functional: _as_tuple _construct_standard_basis_for _grad_postprocess _tuple_postprocess;
    nn.modules._functions: SyncBatchNorm; _utils: ExceptionWrapper _get_device_index _take_tensors;
    optim.optimizer: _default_to_fused_or_foreach _use_grad_for_differentiable""",
)
# Tensor subclasses key their tables by the dispatcher's ops, at import.
for _overloads, _ops in {
    "default": """_pin_memory _sparse_addmm _sparse_mm_reduce_impl _to_copy alias cat clone detach flip
        index_select mm sort squeeze unsqueeze""",
    "Tensor": "add add_ index slice sub sub_",
    "int": "select unbind",
    "dim": "squeeze",
    "stable": "sort",
}.items():
    _leave_out("PyTorch's dispatcher", ";".join(f"ops.aten.{op}: {_overloads}" for op in _ops.split()))
