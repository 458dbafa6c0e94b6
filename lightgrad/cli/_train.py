"""`lightgrad train`: trains a small byte-level Llama from scratch, or fine-tunes a pretrained one."""

import argparse
import contextlib
import dataclasses
import hashlib
import shlex
import time
from pathlib import Path

from lightgrad import distributed
from lightgrad._core.kernels import dtypes
from lightgrad.cli import _train_options
from lightgrad.cli._generate import DEFAULT_LENGTH, show_continuation, tokenizer_of
from lightgrad.cli._interruption import Interruption
from lightgrad.cli._terminal import CommandError, announce, progress_bar, show
from lightgrad.interop.data import tensor
from lightgrad.models import ByteTokenizer, Llama, LlamaConfig, Tokenizer, hub, pretrained
from lightgrad.ops.random import manual_seed
from lightgrad.training.checkpoints import Checkpoint, Fingerprints, fingerprints_of
from lightgrad.training.data import check_encoding, check_files, read_tokens
from lightgrad.training.run_folder import RunFolder, check_free, locked, read_checkpoint
from lightgrad.training.trainer import DivergenceError, Trainer

SAMPLE_PROMPT_LENGTH = 32
PRETRAINED_SAMPLE_LENGTH = 48

SMALL_LLAMA = LlamaConfig(
    vocab_size=ByteTokenizer.vocab_size,
    hidden_size=128,
    intermediate_size=384,
    num_hidden_layers=4,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=128,
    tie_word_embeddings=True,
    bos_token_id=None,
    eos_token_id=None,
)


def run(options: argparse.Namespace) -> int:
    is_writer = distributed.get_rank() == 0
    checkpoint = read_checkpoint(options.out) if options.resume else None
    if checkpoint:
        _train_options.fill_in_from(checkpoint, options)
        if checkpoint.finished and pretrained.has_saved_weights(options.out):
            announce(f"the run in {options.out} has finished, after step {checkpoint.recipe.steps}")
            return 0
        _train_options.find_sources(checkpoint, options)
    else:
        _train_options.fill_in_defaults(options)
    if is_writer:
        _check_paths(options)

    trainer, tokenizer, fingerprints = _prepare(options, checkpoint)
    try:
        with contextlib.ExitStack() as cleanup:
            folder = None
            if is_writer:
                cleanup.enter_context(locked(options.out))
                _check_paths(options)  # again: loading takes a while
                remembered = _train_options.remembered(options)
                folder = RunFolder(options.out, checkpoint, trainer, fingerprints, remembered)
                cleanup.enter_context(folder.running())
            return _train(options, trainer, tokenizer, folder)
    except DivergenceError as error:
        raise CommandError(f"{error}; no model was saved; try a lower --lr") from None


def _check_paths(options: argparse.Namespace) -> None:
    check_free(options.out, options.overwrite or options.resume)
    if options.model is not None and Path(options.model).resolve() == options.out.resolve():
        raise CommandError("--out must not be the folder of --model, which --resume needs as it is")


def _prepare(
    options: argparse.Namespace, checkpoint: Checkpoint | None
) -> tuple[Trainer, Tokenizer, Fingerprints]:
    """A trainer at the step that the run starts from, the same on every rank."""
    check_files(options.files)  # a mistyped name is reported before the model is downloaded
    if options.encoding and not checkpoint:
        check_encoding(options.files, options.encoding)
    manual_seed(options.seed)
    if options.model is not None:
        model = _pretrained_model(options, checkpoint)
        if checkpoint and model.config != checkpoint.config:
            raise _another_model(options.model, checkpoint, "config")
    else:
        config = dataclasses.replace(SMALL_LLAMA, max_position_embeddings=options.context)
        model = Llama(checkpoint.config if checkpoint else config).to(options.device)
    if options.gradient_checkpointing:
        model.gradient_checkpointing_enable()

    tokenizer = tokenizer_of(model, options.model)
    with progress_bar(desc="reading", unit=" tokens", unit_scale=True, delay=2, leave=False) as bar:
        tokens = read_tokens(options.files, options.encoding, tokenizer, model.config.vocab_size, bar.update)
    if checkpoint:
        recipe = checkpoint.recipe
    else:
        recipe = _train_options.recipe_for(options, len(tokens), _unit(tokenizer), model.config)
    trainer = Trainer(model, tokens, recipe, options.micro_batch_size)
    fingerprints = fingerprints_of(trainer)
    if checkpoint:
        if fingerprints.tokens != checkpoint.fingerprints.tokens:
            raise CommandError(
                f"cannot resume {checkpoint.path}: the text or the tokenizer has changed since its start"
            )
        if fingerprints != checkpoint.fingerprints:
            raise _another_model(options.model or "a new model", checkpoint, "frozen weights")
        checkpoint.move_into(trainer)
    _check_same_as_rank_0(f"{fingerprints} {recipe} {len(trainer.history)}")
    distributed.broadcast_parameters(model)
    return trainer, tokenizer, fingerprints


def _pretrained_model(options: argparse.Namespace, checkpoint: Checkpoint | None) -> Llama:
    """Also notes the commit of a model from the hub in the options."""
    folder = Path(options.model)
    if options.commit or hub.is_hub_id(options.model):
        folder = hub.download(options.model, options.commit)
        options.commit = folder.name
    if checkpoint and checkpoint.recipe.round_frozen:
        model = Llama.from_pretrained(folder, dtypes.bfloat16, device=options.device)
    else:
        model = Llama.from_pretrained(
            folder, "auto" if options.lora else dtypes.float32, device=options.device
        )
    if model.tokenizer and checkpoint and not checkpoint.recipe.tokenizer_settings:
        model.tokenizer.ignore_settings()
    return model.float() if model.lm_head.weight.dtype is dtypes.float64 else model


def _another_model(name: str, checkpoint: Checkpoint, difference: str) -> CommandError:
    return CommandError(
        f"cannot resume {checkpoint.path}: {name} is not the model that the run started from: "
        f"it differs in its {difference}"
    )


def _check_same_as_rank_0(description: str) -> None:
    ours = tensor(list(hashlib.sha256(description.encode()).digest()))
    theirs = ours.clone()
    distributed.broadcast(theirs)
    if not ours.equal(theirs):
        raise CommandError("the text, the model, the options or the checkpoint differ from those of rank 0")


def _unit(tokenizer: Tokenizer) -> str:
    return "byte" if isinstance(tokenizer, ByteTokenizer) else "token"


def _train(
    options: argparse.Namespace, trainer: Trainer, tokenizer: Tokenizer, folder: RunFolder | None
) -> int:
    """`folder` is None on the ranks that do not write."""
    unit, ranks = _unit(tokenizer), distributed.get_world_size()
    size = sum(weight.numel() for weight in trainer.trained.values())
    announce(
        f"training {size:,} parameters on {len(trainer.training_tokens):,} {unit}s, with "
        f"{len(trainer.held_out_tokens):,} more held out" + (f", on {ranks} ranks" if ranks > 1 else "")
    )
    if options.resume:
        announce(f"resuming after step {len(trainer.history)}")
    elif options.model is not None:
        announce(f"held-out loss before training: {trainer.evaluate():.4f} nats per {unit}")

    if folder and folder.workplace != folder.path:
        show(f"the run before it stays in {folder.path} until it finishes; it works in {folder.workplace}")

    if status := _run_steps(trainer, folder, options.save_every):
        command = f"lightgrad train --resume --out {shlex.quote(str(options.out))}"
        announce(f"interrupted, and saved after step {len(trainer.history)}; to go on: {command}")
        if folder:
            folder.draw_curve(unit)
        return status

    loss = trainer.evaluate()
    if folder:
        if set_aside := folder.finish(unit, loss):
            show(f"moved files that would be loaded as part of this model to {set_aside}")
        show(f"held-out loss: {loss:.4f} nats per {unit}")
        show(f"saved the model in {options.out}\nsample:")
        prompt = tokenizer.decode(trainer.held_out_tokens[:SAMPLE_PROMPT_LENGTH].tolist()).strip("\ufffd")
        length = DEFAULT_LENGTH if options.model is None else PRETRAINED_SAMPLE_LENGTH
        show_continuation(trainer.model, tokenizer, prompt, options.seed, {"max_new_tokens": length}, {})
    return 0


def _run_steps(trainer: Trainer, folder: RunFolder | None, save_every: int) -> int:
    """Takes the remaining steps, and saves the last that it takes. Returns a signal's exit status, or 0."""
    recipe, done = trainer.recipe, len(trainer.history)
    started = time.perf_counter()
    with Interruption() as interruption, progress_bar(total=recipe.steps, initial=done, unit="step") as bar:
        for taken in range(1, recipe.steps - done + 1):
            step = trainer.step()
            speed = taken * recipe.batch_size * recipe.context / (time.perf_counter() - started)
            bar.set_postfix_str(f"loss {step.loss:.3f}, {speed:,.0f} tokens/s", refresh=False)
            bar.update()
            status = interruption.exit_status()
            if folder:
                folder.log(step)
                if status or step.step % save_every == 0 or step.step == recipe.steps:
                    folder.save_checkpoint()
            if status:
                return status
        return interruption.exit_status()
