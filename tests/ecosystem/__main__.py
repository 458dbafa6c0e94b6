"""Runs each file of scenarios/ under `lightgrad run` and then under PyTorch, and compares what they record.

    python -m tests.ecosystem ENVIRONMENT [scenario ...]

ENVIRONMENT has the libraries and no PyTorch. The second run takes the libraries from there too.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def difference(ours, theirs, tolerance):
    """What is wrong with our value, if anything. The tolerance is a share of their largest."""
    if not isinstance(theirs, np.ndarray):
        return None if ours == theirs else f"{ours!r} != {theirs!r}"
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"{ours.dtype} {ours.shape} != {theirs.dtype} {theirs.shape}"
    if theirs.dtype.kind not in "fc":
        return None if np.array_equal(ours, theirs) else f"{ours} != {theirs}"
    error, allowed = np.abs(ours - theirs).max(), tolerance * np.abs(theirs).max()
    return None if error <= allowed else f"{error:.3g} apart, where {allowed:.3g} is allowed"


def faults_of(scenario, environment):
    (libraries,) = environment.glob("lib/python*/site-packages")
    assert not (libraries / "torch").exists(), f"{environment} has PyTorch"
    search_path = os.pathsep.join(map(str, [HERE.parents[1], libraries]))
    variables = {**os.environ, "PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": ""}
    variables |= {"LIGHTGRAD_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    commands = {
        "lightgrad": [environment / "bin/python", "-m", "lightgrad", "run"],
        "torch": [sys.executable],
    }
    with tempfile.TemporaryDirectory() as folder:
        for library, command in commands.items():
            options = {"cwd": folder, "env": variables, "capture_output": True, "text": True, "timeout": 900}
            if (done := subprocess.run([*command, scenario], **options)).returncode:
                return [f"fails under {library}:\n{done.stdout}{done.stderr}"]
        ours, theirs = (pickle.loads(Path(folder, f"{name}.pickle").read_bytes()) for name in commands)
    if not theirs or ours.keys() != theirs.keys():
        return [f"records {list(ours)} under lightgrad, and {list(theirs)} under PyTorch"]
    return [f"{name}: {fault}" for name in theirs if (fault := difference(ours[name][0], *theirs[name]))]


def main(environment, *names):
    def passes(scenario):
        started = time.perf_counter()
        faults = faults_of(scenario, Path(environment).resolve())
        verdict = (
            f"{scenario.stem}: {'FAILED' if faults else 'agrees'} ({time.perf_counter() - started:.0f} s)"
        )
        print(verdict, *faults, sep="\n    ", flush=True)
        return not faults

    scenarios = [HERE / "scenarios" / f"{name}.py" for name in names] or sorted(HERE.glob("scenarios/*.py"))
    with ThreadPoolExecutor(min(os.cpu_count(), 4)) as pool:
        return 0 if all(list(pool.map(passes, scenarios))) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
