"""The folder that a run writes to."""

import contextlib
import fcntl
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightgrad._files.atomic import remove_leftovers, replacing
from lightgrad.cli._terminal import CommandError
from lightgrad.models._checkpoints import Checkpoint, Fingerprints, write_checkpoint
from lightgrad.models._pretrained import MODEL_FILES
from lightgrad.models._training import Step, Trainer

CHECKPOINT_FILE = "checkpoint.safetensors"
LOG_FILE = "log.jsonl"
CURVE_FILE = "loss.png"


def check_free(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise CommandError(f"--out needs a folder, but {folder} is a file")
    found = [
        name for name in (CHECKPOINT_FILE, *MODEL_FILES, LOG_FILE, CURVE_FILE) if (folder / name).exists()
    ]
    if found and not overwrite:
        resume = "--resume or " if CHECKPOINT_FILE in found else ""
        raise CommandError(
            f"{folder} already holds a run ({found[0]}): choose another --out, or pass {resume}--overwrite"
        )


def read_checkpoint(folder: Path) -> Checkpoint:
    if not (folder / CHECKPOINT_FILE).is_file():
        raise CommandError(f"there is no run to resume in {folder}: it has no {CHECKPOINT_FILE}")
    return Checkpoint(folder / CHECKPOINT_FILE)


class RunFolder:
    """The only writer in a folder, from its construction to `close`."""

    def __init__(
        self, path: Path, trainer: Trainer, fingerprints: Fingerprints, options: dict[str, Any]
    ) -> None:
        self.path = path
        self._trainer = trainer
        self._fingerprints = fingerprints
        self._options = options
        path.mkdir(parents=True, exist_ok=True)
        self._log = (path / LOG_FILE).open("a", buffering=1)
        try:
            fcntl.flock(self._log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._log.close()
            raise CommandError(f"another run is writing to {path}") from None
        except OSError:
            pass  # some network file systems have no locks
        remove_leftovers(path)

    def start(self) -> None:
        """Makes the folder agree with the trainer. A killed run's log is ahead of its checkpoint."""
        if not self._trainer.history:
            self.save_checkpoint()  # from now on the run can be resumed, and an overwritten one cannot
        (self.path / CURVE_FILE).unlink(missing_ok=True)
        self._log.truncate(0)
        self.log(self._trainer.history)

    def log(self, steps: Sequence[Step]) -> None:
        try:
            self._log.write("".join(json.dumps(step._asdict()) + "\n" for step in steps))
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._log.name) from None

    def save_checkpoint(self) -> None:
        write_checkpoint(self.path / CHECKPOINT_FILE, self._trainer, self._fingerprints, self._options)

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
        with replacing(self.path / CURVE_FILE) as temporary:
            figure.savefig(temporary, format="png", dpi=120)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a line that could not be written has been reported
            self._log.close()
