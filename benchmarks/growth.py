"""How time and memory grow at ten times the size, beside the growth of the arithmetic."""

from __future__ import annotations

import gc
import json
import statistics
import tempfile
import timeit
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.measure import is_chosen
from benchmarks.programs.training import Training
from benchmarks.rows import llama, overhead
from lightgrad._core.kernels import allocator
from lightgrad.models import from_pretrained
from lightgrad.training.examples import Corpus
from lightgrad.training.records import RecordEncoder

ROUNDS = 5
RECORDS = "reading a JSON array, 1,000 to 10,000 chats"


def llama_step(batch: int, seq: int) -> tuple[Callable[[], Any], float]:
    return llama.our_step(False, batch, seq), llama.small_case(batch, seq).flops


def chain(steps: int) -> tuple[Callable[[], Any], float]:
    return overhead.tensors("lightgrad", steps), steps


def program(name: str, **sizes: int) -> tuple[Callable[[], Any], float]:
    training = Training("lightgrad", name, **sizes)
    return training.step, training.flops()


def reading(count: int) -> tuple[Callable[[], Any], float]:
    """Most of the file is a field that is not trained on, so memory that followed the text would show."""
    model = from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", _load_weights=False)
    encoder = RecordEncoder(model, model.tokenizer)
    records = [
        {"prompt": f"What is {n} squared?", "completion": f"It is {n * n}.", "source": "a page " * 400}
        for n in range(count)
    ]
    encoder.examples(records[0])  # loads the tokenizer
    folder = tempfile.TemporaryDirectory()  # which lives as long as the function
    Path(folder.name, "chats.json").write_text(json.dumps(records))
    return lambda: Corpus([Path(folder.name, "chats.json")], None, encoder), count


# Each gives the function to time and its arithmetic, at 1 or 10 times the size.
CASES: dict[str, Callable[[int], tuple[Callable[[], Any], float]]] = {
    "small Llama, batch 8 to 80": lambda scale: llama_step(8 * scale, 128),
    "small Llama, sequence 128 to 1280": lambda scale: llama_step(8, 128 * scale),
    "ResNet, batch 16 to 160": lambda scale: program("resnet", batch=16 * scale),
    "LSTM, sequence 50 to 500": lambda scale: program("lstm", length=50 * scale),
    "chain of 10,000 to 100,000 ops": lambda scale: chain(5_000 * scale),
    "chain of 100,000 to 1,000,000 ops": lambda scale: chain(50_000 * scale),
    RECORDS: lambda scale: reading(1_000 * scale),
}


def peak_bytes(make: Callable[[int], tuple[Callable[[], Any], float]], scale: int) -> int:
    gc.collect()
    allocator.empty_cache()
    before = allocator.statistics()["used"]
    run, _ = make(scale)
    run()
    run()  # now with the optimizer's state
    return allocator.statistics()["peak"] - before


def peak_python_bytes(make: Callable[[int], tuple[Callable[[], Any], float]], scale: int) -> int:
    run, _ = make(scale)
    tracemalloc.start()
    run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def measure_growth(words: Sequence[str] = ()) -> dict[str, dict[str, float]]:
    results = {}
    for name, make in CASES.items():
        if is_chosen(name, words):
            peak = peak_python_bytes if name == RECORDS else peak_bytes
            memory = peak(make, 10) / peak(make, 1)
            (small, small_work), (large, large_work) = make(1), make(10)
            times = [timeit.timeit(large, number=1) / timeit.timeit(small, number=10) for _ in range(ROUNDS)]
            time = 10 * statistics.median(times)
            results[name] = {"arithmetic": large_work / small_work, "time": time, "memory": memory}
    return results
