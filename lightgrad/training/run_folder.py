"""The folder that a run writes to."""

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lightgrad._files.atomic import remove_leftovers, replacing
from lightgrad.errors import LightgradError
from lightgrad.models.pretrained import ADAPTER_FILE, ADAPTER_FILES, MODEL_FILES
from lightgrad.training.checkpoints import Checkpoint, Fingerprints, write_checkpoint
from lightgrad.training.trainer import DivergenceError, Step, Trainer

CHECKPOINT_FILE = "checkpoint.lightgrad"  # some loaders take every *.safetensors for a shard of the model
LOG_FILE = "log.jsonl"
CURVE_FILE = "loss.png"
ADAPTER_FOLDER = "adapter"
_ADAPTER_FILES = [f"{ADAPTER_FOLDER}/{name}" for name in ADAPTER_FILES]
_VERSION_1_FILE = "checkpoint.safetensors"
_LOCK_FILE = ".lightgrad-lock"
_PENDING = ".lightgrad-run-"  # and a number: where a run works until it can replace the folder's


class RunFolderError(LightgradError):
    """A folder cannot take this run. The message says why, and what the user can do."""


def _run_files(folder: Path) -> list[str]:
    names = (CHECKPOINT_FILE, _VERSION_1_FILE, *MODEL_FILES, *_ADAPTER_FILES, LOG_FILE, CURVE_FILE)
    found = [name for name in names if os.path.lexists(folder / name)]
    return found + [path.name for path in _pending(folder).values()]


def _pending(folder: Path) -> dict[int, Path]:
    """By number, the oldest first."""
    numbers = {path.name.removeprefix(_PENDING): path for path in folder.glob(f"{_PENDING}*")}
    return dict(sorted((int(number), path) for number, path in numbers.items() if number.isdecimal()))


def _newest_checkpoint(folder: Path) -> Path | None:
    places = [*reversed(_pending(folder).values()), folder]
    paths = [*(place / CHECKPOINT_FILE for place in places), folder / _VERSION_1_FILE]
    return next(filter(Path.is_file, paths), None)


def check_free(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise RunFolderError(f"--out needs a folder, but {folder} is a file")
    if not overwrite and (found := _run_files(folder)):
        resume = "--resume or " if _newest_checkpoint(folder) else ""
        raise RunFolderError(
            f"{folder} already holds a run ({found[0]}): choose another --out, or pass {resume}--overwrite"
        )


def read_checkpoint(folder: Path) -> Checkpoint:
    if not (path := _newest_checkpoint(folder)):
        raise RunFolderError(f"there is no run to resume in {folder}: it has no {CHECKPOINT_FILE}")
    return Checkpoint(path)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes this process the only writer in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK_FILE).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(lock.fileno()).st_nlink:  # its holder has just removed it
                raise BlockingIOError
        except BlockingIOError:
            raise RunFolderError(f"another run is writing to {folder}") from None
        except OSError:
            pass  # some network file systems have no locks
        try:
            yield
        finally:
            (folder / _LOCK_FILE).unlink(missing_ok=True)


class RunFolder:
    """A run's checkpoint, log, curve and export, in a folder that is `locked`.

    If the folder holds another run, this one works in a subfolder, and touches nothing else until `finish`.
    """

    def __init__(
        self,
        path: Path,
        resumed: Checkpoint | None,
        trainer: Trainer,
        fingerprints: Fingerprints,
        options: dict[str, Any],
    ) -> None:
        self.path = self.workplace = path
        self._trainer = trainer
        self._fingerprints = fingerprints
        self._options = options
        self._holds_progress = resumed is not None
        if resumed:
            if not resumed.is_current():
                raise RunFolderError(f"another run has written to {path} since this one read its checkpoint")
            self.workplace = resumed.path.parent
            if resumed.path.name == _VERSION_1_FILE:
                resumed.path.rename(path / CHECKPOINT_FILE)
        elif _run_files(path):
            self.workplace = path / f"{_PENDING}{max(_pending(path), default=0) + 1}"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Makes the workplace agree with the trainer. A killed run's log is ahead of its checkpoint."""
        try:
            self.workplace.mkdir(exist_ok=True)
            for folder in {self.path, self.workplace}:
                remove_leftovers(folder)
            if not self._trainer.history:
                self.save_checkpoint()  # from now on the run can be resumed
            (self.workplace / CURVE_FILE).unlink(missing_ok=True)
            self._write_log()
            yield
        except Exception as error:
            # If this run cannot go on, --resume should find the one before it again.
            if self.workplace != self.path and not self._holds_progress:
                shutil.rmtree(self.workplace, ignore_errors=True)
            elif self.workplace != self.path and isinstance(error, DivergenceError):
                self.workplace.rename(tempfile.mkdtemp(prefix="diverged-", dir=self.path))
            raise

    def _write_log(self) -> None:
        with replacing(self.workplace / LOG_FILE) as temporary:
            temporary.write_text(_lines(self._trainer.history))

    def log(self, step: Step) -> None:
        path = self.workplace / LOG_FILE
        try:
            with path.open("a") as file:
                file.write(_lines([step]))
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None

    def save_checkpoint(self) -> None:
        write_checkpoint(self.workplace / CHECKPOINT_FILE, self._trainer, self._fingerprints, self._options)
        self._holds_progress = bool(self._trainer.history)

    def finish(self, unit: str, held_out_loss: float | None) -> Path | None:
        """Exports the model, and replaces an earlier run. Returns where files in the way were put, if any."""
        self._trainer.optimizer.state.clear()  # room for the export
        is_quantized = bool(self._trainer.recipe.quantize)
        set_aside = self._trainer.model.save_pretrained(self.path, set_aside=True, unquantized=is_quantized)
        self._replace_adapter()
        # Until the checkpoint says that the run has finished, --resume does all of this again.
        has_replaced, self.workplace = self.workplace != self.path, self.path
        self._write_log()
        (self.path / CURVE_FILE).unlink(missing_ok=True)
        self.draw_curve(unit, held_out_loss)
        write_checkpoint(
            self.path / CHECKPOINT_FILE, self._trainer, self._fingerprints, self._options, finished=True
        )
        if has_replaced:
            (self.path / _VERSION_1_FILE).unlink(missing_ok=True)
        for pending in _pending(self.path).values():
            shutil.rmtree(pending)
        return set_aside

    def _replace_adapter(self) -> None:
        """An earlier run's would not belong to this model."""
        folder = self.path / ADAPTER_FOLDER
        if folder.is_symlink() and (folder / ADAPTER_FILE).exists():
            folder.unlink()
        elif (folder / ADAPTER_FILE).exists():
            for name in _ADAPTER_FILES:
                (self.path / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # the user's own files stay
                folder.rmdir()
        if self._trainer.recipe.lora:
            self._trainer.model.save_adapter(folder)

    def draw_curve(self, unit: str, held_out_loss: float | None = None) -> None:
        """Does nothing without the plot extra."""
        try:
            from matplotlib.figure import Figure
        except ImportError:
            return
        history = self._trainer.history
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="step", ylabel=f"loss (nats per {unit})")
        axes.plot([step.step for step in history], [step.loss for step in history], label="training")
        if held_out_loss is not None:
            axes.plot(len(history), held_out_loss, "o", label="held out")
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        axes.legend()
        with replacing(self.workplace / CURVE_FILE) as temporary:
            figure.savefig(temporary, format="png", dpi=120)


def _lines(steps: Sequence[Step]) -> str:
    return "".join(json.dumps(step._asdict()) + "\n" for step in steps)
