"""PyTorch's other paths to things that lightgrad has."""

from lightgrad.compat._table import MIRRORS, Late, each, offer


def mirror(original: str, parent: str, children: str) -> None:
    """PyTorch spreads a package's names over its modules. Here each of those shows them all."""
    for path in (f"{parent}.{child}".lstrip(".") for child in children.split()):
        MIRRORS[path] = original
        offer(path)


def borrow(path: str, source: str, names: str) -> None:
    offer(path, **{name: Late(f"{source}.{name}".lstrip(".")) for name in names.split()})


mirror("nn", "nn", "modules parameter")
mirror(
    "nn",
    "nn.modules",
    """activation adaptive batchnorm channelshuffle container conv distance dropout flatten fold instancenorm
    lazy linear loss module normalization padding pixelshuffle pooling rnn sparse transformer upsampling""",
)
offer("nn.utils", fusion=Late("nn.utils.fusion"))
borrow("nn.utils", "nn.utils.fusion", "fuse_conv_bn_eval fuse_conv_bn_weights fuse_linear_bn_eval")
mirror("nn.utils", "nn.utils", "clip_grad convert_parameters")
mirror("optim", "optim", "adadelta adagrad adam adamax adamw asgd lbfgs nadam radam rmsprop rprop sgd")
mirror("optim", "optim", "optimizer")
borrow("optim.optimizer", "optim._settings", "required")
borrow(
    "optim.optimizer",
    "optim._optimizer",
    "register_optimizer_step_pre_hook register_optimizer_step_post_hook",
)
offer("optim.optimizer", ParamsT=Late("optim._optimizer.Parameters"), StateDict=Late("optim._settings.Group"))
mirror("utils.data", "utils.data", "_utils dataloader dataset distributed sampler")
mirror("utils.data", "utils.data._utils", "collate worker")
mirror("distributed", "distributed", "distributed_c10d")
mirror("", "", "functional")
mirror("amp", "amp", "autocast_mode grad_scaler")
mirror("cuda", "cuda", "memory random")

borrow(
    "",
    "Tensor",
    """abs_ acos_ acosh_ addmv_ asin_ asinh_ atan_ atanh_ ceil_ clamp_ clamp_max_ clamp_min_ clip_ cos_ cosh_
    detach_ erf_ exp_ expm1_ fill_ floor_ frac_ get_device index_put_ log10_ log1p_ log2_ log_ nan_to_num_
    neg_ reciprocal_ round_ rsqrt_ sigmoid_ sin_ sinh_ sqrt_ square_ tan_ tanh_ trunc_ zero_""",
)
borrow("nn.modules.batchnorm", "nn._normalization", "_BatchNorm _NormBase")
borrow("nn.modules.instancenorm", "nn._normalization", "_InstanceNorm")
borrow("nn.modules.conv", "nn._convolution", "_ConvNd _ConvTransposeNd")
offer("nn.modules.conv", _ConvTransposeMixin=Late("nn._convolution._ConvTransposeNd"))
offer("nn.modules.dropout", _DropoutNd=Late("nn._layers._Dropout"))
for _family in ("AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "LPPool", "MaxPool", "MaxUnpool"):
    offer("nn.modules.pooling", **{f"_{_family}Nd": Late(f"nn._pooling._{_family}")})
for _family in ("CircularPad", "ReflectionPad", "ReplicationPad"):
    offer("nn.modules.padding", **{f"_{_family}Nd": Late(f"nn._images._{_family}")})
offer("nn.modules.padding", _ConstantPadNd=Late("nn._images._FilledPad"))
borrow("", "compat._spellings", "batch_norm dropout dropout_ embedding group_norm instance_norm layer_norm")
borrow(
    "",
    "nn.functional",
    """adaptive_avg_pool1d avg_pool1d bilinear celu celu_ channel_shuffle conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d conv_transpose3d cosine_similarity hardshrink max_pool1d max_pool2d
    max_pool3d pairwise_distance pdist pixel_shuffle pixel_unshuffle prelu relu_ rms_norm rrelu rrelu_ selu
    selu_ threshold threshold_""",
)
borrow("nn.modules.loss", "nn._losses", "_Loss _WeightedLoss")
borrow("nn.modules.transformer", "nn._transformer", "_get_activation_fn _get_clones")
borrow("nn.modules.rnn", "nn.utils.rnn", "PackedSequence")
borrow("nn.utils.stateless", "func", "functional_call")
offer("nn.modules.linear", NonDynamicallyQuantizableLinear=Late("nn.Linear"))
borrow("nn.modules.lazy", "nn._lazy", "LazyModuleMixin")
borrow("nn.parameter", "nn._parameter", "UninitializedTensorMixin is_lazy")
borrow(
    "nn.modules.module",
    "nn._hooks",
    """register_module_forward_hook register_module_forward_pre_hook register_module_full_backward_hook
    register_module_full_backward_pre_hook register_module_backward_hook
    register_module_buffer_registration_hook register_module_module_registration_hook
    register_module_parameter_registration_hook _global_forward_hooks _global_forward_pre_hooks
    _global_backward_hooks _global_backward_pre_hooks""",
)
mirror("nn.parallel", "nn.parallel", "distributed")
mirror(
    "distributions",
    "distributions",
    """bernoulli beta binomial categorical cauchy chi2 continuous_bernoulli
    dirichlet distribution exp_family exponential
    fishersnedecor gamma geometric gumbel half_cauchy half_normal independent inverse_gamma kumaraswamy
    laplace lkj_cholesky log_normal logistic_normal lowrank_multivariate_normal mixture_same_family
    multinomial multivariate_normal negative_binomial normal one_hot_categorical pareto poisson
    relaxed_bernoulli relaxed_categorical studentT transformed_distribution uniform von_mises weibull
    wishart""",
)
borrow("distributions.relaxed_bernoulli", "distributions._discrete", "LogitRelaxedBernoulli")
borrow("distributions.relaxed_categorical", "distributions._discrete", "ExpRelaxedCategorical")
offer("nn.modules.module", _IncompatibleKeys=Late("nn._loading.IncompatibleKeys"))
offer("nn.modules.module", _EXTRA_STATE_KEY_SUFFIX=Late("nn._loading.EXTRA_STATE"))
offer("utils.dlpack", from_dlpack=Late("from_dlpack"), to_dlpack=Late("Tensor.__dlpack__"))
offer("", torch=Late(""))  # PyTorch imports itself, and programs have come to write `torch.torch`
borrow("utils.hooks", "utils._hooks", "RemovableHandle")
borrow("random", "", "get_rng_state initial_seed manual_seed seed set_rng_state")
borrow("random", "ops.random", "default_generator fork_rng")
borrow("", "ops.random", "default_generator")
borrow("_C", "", "Generator Size device dtype")
borrow("_tensor", "", "Tensor")
borrow(
    "accelerator",
    "cuda",
    """device_count empty_cache is_available max_memory_allocated max_memory_reserved memory_allocated
    memory_reserved reset_peak_memory_stats synchronize""",
)
offer("utils.model_zoo", load_url=Late("hub.load_state_dict_from_url"), tqdm=Late("hub.tqdm"))
borrow("nn.parallel", "nn", "DataParallel")
borrow("nn.parallel.data_parallel", "nn", "DataParallel")
borrow("optim.lr_scheduler", "optim", "Optimizer")
offer("", legacy_contiguous_format=Late("contiguous_format"), index_put_=Late("Tensor.index_put_"))
offer("utils._pytree")
borrow("storage", "serialization", "_load_from_bytes")
offer("_utils", _rebuild_tensor_v2=Late("serialization._pt_names.rebuild_tensor"))
offer("_utils", _rebuild_parameter=Late("serialization._pt_names.rebuild_parameter"))
borrow("utils.data.dataloader", "utils.data", "_DatasetKind")
offer("utils.data.dataloader", _BaseDataLoaderIter=Late("utils.data._loader._Pass"))
offer("utils.data.dataloader", _MultiProcessingDataLoaderIter=Late("utils.data._pool.WorkerPass"))
offer("utils.tensorboard.writer", SummaryWriter=Late("utils.tensorboard.SummaryWriter"))
offer("serialization", MAP_LOCATION=object)  # an annotation
offer("utils.tensorboard.summary", hparams=Late("utils.tensorboard._library.summary.hparams"))
borrow("", "jit", "ScriptModule")
borrow("optim.lbfgs", "compat._searches", "_cubic_interpolate _strong_wolfe")
offer("", has_cuda=Late("compat._spellings.has_cuda"))
offer("_vmap_internals", _vmap=Late("vmap"))
offer("_C", _LinAlgError=Late("linalg.LinAlgError"))
offer("autograd.function", _ContextMethodMixin=Late("autograd.function.FunctionCtx"))
offer("_utils", _flatten_dense_tensors=Late("nn.utils.parameters_to_vector"))
borrow("utils.data._utils.collate", "utils.data._collate", "collate_tensor_fn default_collate_fn_map")
borrow("utils.data._utils.worker", "utils.data._fetching", "WorkerInfo")
borrow(
    "",
    "Tensor",
    """arccos_ arccosh_ arcsin_ arcsinh_ arctan_ arctanh_ deg2rad_ erfc_ exp2_ fix_
    is_inference logit_ negative_ rad2deg_ resize_as_ sinc_ xlogy_""",
)
borrow(
    "",
    "compat._spellings",
    "_softmax_backward_data _weight_norm constant_pad_nd grid_sampler norm_except_dim",
)
offer("", **each("grid_sampler_2d grid_sampler_3d", Late("compat._spellings.grid_sampler")))
offer("", affine_grid_generator=Late("nn.functional.affine_grid"), to_dlpack=Late("Tensor.__dlpack__"))
offer("", adaptive_max_pool1d=Late("compat._spellings.adaptive_max_pool1d_with_indices"))
for _n in "123":
    borrow(
        "nn.functional",
        "compat._spellings",
        f"max_pool{_n}d_with_indices adaptive_max_pool{_n}d_with_indices",
    )
    for _operand in ("input", "weight"):
        offer("nn.grad", **{f"conv{_n}d_{_operand}": Late(f"compat._spellings.conv_{_operand}")})
offer("nn", NLLLoss2d=Late("nn.NLLLoss"))
offer("nn.modules.loss", NLLLoss2d=Late("nn.NLLLoss"))
offer("nn.modules.transformer", _generate_square_subsequent_mask=Late("nn._transformer._causal_mask"))
offer(
    "return_types",
    **each("cummax cummin kthvalue max median min mode sort topk", Late("ops.sort.ValuesAndIndices")),
)
offer("cuda", **each("memory_cached max_memory_cached", Late("cuda.memory_reserved")))
offer(
    "cuda", **each("reset_max_memory_allocated reset_max_memory_cached", Late("cuda.reset_peak_memory_stats"))
)
borrow("cuda", "", "initial_seed")
offer(
    "distributed",
    reduce_op=Late("distributed.ReduceOp"),
    _all_gather_base=Late("distributed.all_gather_into_tensor"),
)
offer("distributed.distributed_c10d", _get_default_group=Late("distributed._groups.world"))
borrow("autograd.anomaly_mode", "autograd", "detect_anomaly set_detect_anomaly")
borrow("types", "", "Size")
borrow("random", "", "Generator")
for _path in ("nn.functional", "nn.init", "optim.lr_scheduler"):
    borrow(_path, "", "Tensor")
borrow("optim.lr_scheduler", "", "inf")
borrow("", "compat._spellings", "ByteStorage")
