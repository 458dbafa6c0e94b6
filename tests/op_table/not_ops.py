"""The public names that have no row in the table, by the file that tests them."""

NOT_OPS = {
    "tests/compat/test_spellings.py": "Tensor.resize Tensor.resize_as",
    "tests/core/tensor/test_tensor.py": """
        Size Tensor device dtype from_numpy is_tensor get_default_dtype set_default_dtype
        Tensor.__array__ Tensor.__bool__ Tensor.__float__ Tensor.__format__ Tensor.__hash__ Tensor.__index__
        Tensor.__init__ Tensor.__int__ Tensor.__len__ Tensor.__reduce__ Tensor.__repr__ Tensor.backward
        Tensor.cpu Tensor.data_ptr Tensor.device Tensor.dim Tensor.dtype Tensor.grad Tensor.grad_fn Tensor.id
        Tensor.is_contiguous Tensor.is_floating_point Tensor.is_leaf Tensor.item Tensor.nbytes Tensor.ndim
        Tensor.numel Tensor.numpy Tensor.register_hook Tensor.requires_grad Tensor.requires_grad_
        Tensor.retain_grad Tensor.shape Tensor.size Tensor.stride Tensor.tolist
        enable_grad is_grad_enabled no_grad set_grad_enabled get_num_threads set_num_threads
        BoolTensor DoubleTensor FloatTensor IntTensor LongTensor inference_mode Tensor.detach_
        CharTensor HalfTensor ShortTensor Tensor.element_size Tensor.new_tensor Tensor.type
    """,
    "tests/ops/test_complex.py": """
        Tensor.__complex__ Tensor.cfloat Tensor.cdouble Tensor.is_complex is_complex is_conj is_neg
        resolve_conj resolve_neg Tensor.real Tensor.imag Tensor.H Tensor.mH Tensor.sgn_ Tensor.conj_physical_
    """,
    "tests/ops/test_intercepting.py": """
        layout strided sparse_coo sparse_csr jagged Tensor.as_subclass
    """,
    "tests/ops/test_strides.py": """
        empty_strided Tensor.as_strided_ Tensor.is_set_to Tensor.resize_ Tensor.resize_as_ Tensor.set_
        Tensor.storage_offset Tensor.squeeze_ Tensor.unsqueeze_ Tensor.transpose_ Tensor.t_
    """,
    "tests/core/kernels/test_meta.py": """
        get_default_device set_default_device Tensor.is_meta Tensor.is_cpu Tensor.get_device
    """,
    "tests/core/tensor/test_attributes.py": """
        Tensor.itemsize Tensor.is_pinned Tensor.pin_memory Tensor.output_nr Tensor.retains_grad Tensor.layout
        Tensor.is_sparse Tensor.is_sparse_csr Tensor.is_quantized Tensor.is_nested Tensor.is_mkldnn
        Tensor.is_mps Tensor.is_xla Tensor.is_xpu Tensor.is_inference
    """,
    "tests/interop/test_storage.py": """
        TypedStorage UntypedStorage Tensor.storage Tensor.untyped_storage Tensor.is_shared
        Tensor.share_memory_
    """,
    "tests/nn/test_sequences.py": "F.multi_head_attention_forward",
    "tests/nn/test_amp.py": "autocast GradScaler get_autocast_dtype is_autocast_enabled",
    "tests/ops/test_limits.py": "e inf nan pi finfo iinfo can_cast",
    "tests/interop/test_constructors.py": """
        ByteTensor BFloat16Tensor Tensor.new asarray frombuffer set_default_tensor_type
    """,
    "tests/ops/test_random_families.py": """
        binomial poisson randint_like Tensor.cauchy_ Tensor.exponential_ Tensor.geometric_ Tensor.log_normal_
        Tensor.random_
    """,
    "tests/compat/test_table.py": "Tensor.to_dense is_floating_point",
    "tests/interop/test_print_options.py": "set_printoptions",
    "tests/autograd/test_functional.py": "Tensor.register_post_accumulate_grad_hook",
    "tests/func/test_batching.py": "vmap",
    "tests/ops/test_linalg.py": "linalg.LinAlgError",
    "tests/serialization/test_copies.py": "Tensor.__deepcopy__",
    "tests/interop/test_numpy.py": "Tensor.__array_function__ Tensor.__array_ufunc__",
    "tests/cuda/test_exchange.py": """
        from_dlpack Tensor.is_cuda Tensor.__dlpack__ Tensor.__dlpack_device__ Tensor.__cuda_array_interface__
    """,
    "tests/cuda/test_device.py": "Tensor.cuda",
    "tests/autograd/test_inspection.py": "profile",
    "tests/replay/test_replaying.py": "compile",
    "tests/ops/test_promotion.py": "result_type promote_types",
    "tests/serialization/test_serialization.py": "load save",
    "tests/ops/test_random.py": """
        Generator manual_seed multinomial rand rand_like randint randn randn_like randperm
        bernoulli normal Tensor.bernoulli_ Tensor.normal_ Tensor.uniform_
    """,
    "tests/ops/test_draws.py": "get_rng_state set_rng_state initial_seed seed",
    "tests/core/tensor/test_formats.py": """
        memory_format contiguous_format preserve_format channels_last channels_last_3d Tensor.__copy__
    """,
}
