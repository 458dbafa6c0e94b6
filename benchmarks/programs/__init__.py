"""Ordinary PyTorch programs, each of which runs unchanged on either library.

    python -m benchmarks programs                      # all, beside PyTorch
    python -m benchmarks programs --cases resnet gpt   # those whose names contain one of these words
    python -m benchmarks.programs resnet               # one library in one process, for perf or py-spy
    python -m benchmarks.programs resnet --profile     # the time of each op
    python -m benchmarks.programs lstm hidden=512 --library torch    # other sizes

The files that `PROGRAMS` names import `torch`, and `training.build` decides which library that is.
"""

# name: (file, function, its arguments)
PROGRAMS: dict[str, tuple[str, str, dict[str, object]]] = {
    "gaussian-process": ("science", "gaussian_process", {}),
    "lstm": ("sequences", "lstm", {}),
    "resnet": ("images", "resnet", {}),
    "separable": ("images", "separable", {}),
    "small-cnn": ("images", "small_cnn", {}),
    "dilated": ("sequences", "dilated", {}),
    "gpt-fused": ("gpt", "gpt", {}),
    "gpt-by-hand": ("gpt", "gpt", {"fused": False}),
    "gpt-dropout": ("gpt", "gpt", {"dropout": 0.1}),
    "graph": ("relations", "graph_network", {}),
    "pinn": ("science", "pinn", {}),
    "gru": ("sequences", "gru", {}),
    "vae": ("images", "vae", {}),
    "factorisation": ("relations", "factorisation", {}),
    "ppo": ("control", "ppo", {}),
    "neural-ode": ("science", "neural_ode", {}),
}
