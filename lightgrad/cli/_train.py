"""`lightgrad train`: trains a small byte-level Llama from scratch, or fine-tunes a pretrained one."""

import argparse
import contextlib
import dataclasses
import shlex
import time
from pathlib import Path
from typing import Any

from lightgrad import distributed
from lightgrad._core.kernels import dtypes
from lightgrad.cli import _loading, _train_options
from lightgrad.cli._generate import DEFAULT_LENGTH, chat_command, show_continuation
from lightgrad.cli._interruption import Interruption
from lightgrad.cli._terminal import CommandError, announce, progress_bar, show
from lightgrad.models import ByteTokenizer, CausalLM, Llama, LlamaConfig, from_pretrained, hub, pretrained
from lightgrad.nn import ParameterList
from lightgrad.ops.random import manual_seed
from lightgrad.training.checkpoints import Checkpoint, Fingerprints, fingerprints_of
from lightgrad.training.data import check_encoding, check_files
from lightgrad.training.examples import Examples
from lightgrad.training.records import RecordEncoder
from lightgrad.training.run_folder import ADAPTER_FOLDER, RunFolder, check_free, locked, read_checkpoint
from lightgrad.training.trainer import DivergenceError, Recipe, Trainer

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

    trainer, encoder, fingerprints = _prepare(options, checkpoint)
    try:
        with contextlib.ExitStack() as cleanup:
            folder = None
            if is_writer:
                cleanup.enter_context(locked(options.out))
                _check_paths(options)  # again: loading takes a while
                remembered = _train_options.remembered(options)
                folder = RunFolder(options.out, checkpoint, trainer, fingerprints, remembered)
                cleanup.enter_context(folder.running())
            return _train(options, trainer, encoder, folder)
    except DivergenceError as error:
        raise CommandError(f"{error}; no model was saved; try a lower --lr") from None


def _check_paths(options: argparse.Namespace) -> None:
    check_free(options.out, options.overwrite or options.resume)
    _check_outside(options.model, options.out)
    place = options.out / ADAPTER_FOLDER
    if options.lora and (place.is_file() or (place / pretrained.CONFIG_FILE).exists()):
        raise CommandError(f"{place} is in the way of the adapter: move it, or choose another --out")


def _check_outside(source: Path | str | None, out: Path) -> None:
    if source is not None and Path(source).resolve() in (out.resolve(), (out / ADAPTER_FOLDER).resolve()):
        raise CommandError("--out must not be the folder of --model or its base, which must stay as they are")


def _prepare(
    options: argparse.Namespace, checkpoint: Checkpoint | None
) -> tuple[Trainer, RecordEncoder, Fingerprints]:
    """A trainer at the step that the run starts from, the same on every rank."""
    paths = options.files + options.eval_files
    check_files(paths)  # a mistyped name is reported before the model is downloaded
    if options.encoding and not checkpoint:
        check_encoding(paths, options.encoding)
    manual_seed(options.seed)
    if options.model is not None:
        model = _pretrained_model(options, checkpoint)
    else:
        config = dataclasses.replace(SMALL_LLAMA, max_position_embeddings=options.context)
        model = Llama(checkpoint.config if checkpoint else config).to(options.device)
    if not checkpoint:
        _train_options.fill_in_lora(options, model)
    _loading.check_context(options.context, model)
    if options.gradient_checkpointing:
        model.gradient_checkpointing_enable()

    tokenizer = _loading.tokenizer_of(model, options.model)
    encoder = RecordEncoder(model, tokenizer, checkpoint.recipe.day if checkpoint else 0)
    groups = [options.files, options.eval_files] if options.eval_files else [options.files]
    corpora = [_loading.read_corpus(paths, options.encoding, encoder) for paths in groups]
    if encoder.has_chats and not {*encoder.template.stops[:1]} <= {*model.special_tokens("eos")}:
        model.generation_settings["eos_token_id"] = encoder.template.stops  # it will end its turns so

    context = _train_options.context_for(options, corpora, model.config.max_position_embeddings)
    examples, *given = (_loading.examples_of(corpus, context, options.skip_long) for corpus in corpora)
    if checkpoint:
        recipe = checkpoint.recipe
    else:
        recipe = _train_options.recipe_for(
            options, corpora[0], examples, _loading.unit_of(tokenizer), encoder.day
        )
    examples, held_out = (examples, given[0]) if given else _split(examples, recipe)
    trainer = Trainer(model, examples, held_out, recipe, options.micro_batch_size)
    fingerprints = fingerprints_of(trainer, corpora)
    if checkpoint:
        if fingerprints.tokens != checkpoint.fingerprints.tokens:
            raise CommandError(
                f"cannot resume {checkpoint.path}: the text or the tokenizer has changed since its start"
            )
        if fingerprints != checkpoint.fingerprints:
            raise _another_model(options.model or "a new model", checkpoint, "frozen weights")
        checkpoint.move_into(trainer)
    _loading.check_same_as_rank_0(f"{fingerprints} {recipe} {len(trainer.history)}")
    distributed.broadcast_parameters(ParameterList(trainer.trained.values()))  # the rest are fingerprinted
    return trainer, encoder, fingerprints


def _split(examples: Examples, recipe: Recipe) -> tuple[Examples, Examples]:
    if not (tail := recipe.held_out_tail):
        return examples.split(recipe.held_out)
    tokens, context = examples.tokens, recipe.context
    return Examples.of_text(tokens[:-tail], context), Examples.of_text(tokens[-tail:], context)


def _pretrained_model(options: argparse.Namespace, checkpoint: Checkpoint | None) -> CausalLM:
    """Also notes the commit of a model from the hub in the options."""
    folder = hub.locate(options.model, options.commit or options.revision)
    is_frozen = options.lora or (folder / pretrained.ADAPTER_FILE).exists()
    is_rounded = checkpoint and checkpoint.recipe.round_frozen
    dtype: Any = dtypes.bfloat16 if is_rounded else "auto" if is_frozen else dtypes.float32
    model = from_pretrained(folder, dtype, device=options.device, quantize=options.quantize or None)
    options.commit = folder.name if hub.is_hub_id(options.model) else None
    base = Path(str(model.name_or_path))
    if options.commit and base == folder.absolute():
        model.name_or_path, model.revision = options.model, options.commit
    elif model.revision is None:
        _check_outside(base, options.out)
    if checkpoint and model.config != checkpoint.config:
        raise _another_model(options.model, checkpoint, "config")
    if checkpoint and bool(model.lora_settings) != checkpoint.recipe.adapter:
        raise _another_model(options.model, checkpoint, "adapter")
    if model.tokenizer and checkpoint and not checkpoint.recipe.tokenizer_settings:
        model.tokenizer.ignore_settings()
    return model.float() if model.lm_head.weight.dtype is dtypes.float64 else model


def _another_model(name: str, checkpoint: Checkpoint, difference: str) -> CommandError:
    return CommandError(
        f"cannot resume {checkpoint.path}: {name} is not the model that the run started from: "
        f"it differs in its {difference}"
    )


def _train(
    options: argparse.Namespace, trainer: Trainer, encoder: RecordEncoder, folder: RunFolder | None
) -> int:
    """`folder` is None on the ranks that do not write."""
    tokenizer, examples, held_out = encoder.tokenizer, trainer.examples, trainer.held_out
    unit, ranks = _loading.unit_of(tokenizer), distributed.get_world_size()
    size = sum(weight.numel() for weight in trainer.trained.values())
    passes = round(trainer.recipe.steps / examples.steps_per_pass(trainer.recipe.batch_size), 2)
    announce(
        f"training {size:,} parameters for {passes:g} epochs on {len(examples):,} examples "
        f"({examples.token_count():,} {unit}s), with {len(held_out):,} more held out"
        + (f", on {ranks} ranks" if ranks > 1 else "")
    )
    if options.resume:
        announce(f"resuming after step {len(trainer.history)}")
    elif options.model is not None and held_out:
        announce(f"held-out loss before training: {trainer.evaluate():.4f} nats per {unit}")

    if folder and folder.workplace != folder.path:
        show(f"the run before it stays in {folder.path} until it finishes; it works in {folder.workplace}")

    if status := _run_steps(trainer, folder, options.save_every):
        command = f"lightgrad train --resume --out {shlex.quote(str(options.out))}"
        announce(f"interrupted, and saved after step {len(trainer.history)}; to go on: {command}")
        if folder:
            folder.draw_curve(unit)
        return status

    loss = trainer.evaluate() if held_out else None
    if not folder:
        return 0
    if set_aside := folder.finish(unit, loss):
        show(f"moved files that would be loaded as part of this model to {set_aside}")
    if loss is not None:
        show(f"held-out loss: {loss:.4f} nats per {unit}")
    adapter = f", and its adapter in {options.out / ADAPTER_FOLDER}" if trainer.recipe.lora else ""
    show(f"saved the model in {options.out}{adapter}")
    if encoder.has_chats:
        show(f"to talk to it: {chat_command(options.out)}")
    else:
        show("sample:")
        prompt = tokenizer.decode((held_out or examples).opening(SAMPLE_PROMPT_LENGTH)).strip("\ufffd")
        length = DEFAULT_LENGTH if options.model is None else PRETRAINED_SAMPLE_LENGTH
        show_continuation(trainer.model, tokenizer, prompt, options.seed, {"max_new_tokens": length}, {})
    return 0


def _run_steps(trainer: Trainer, folder: RunFolder | None, save_every: int) -> int:
    """Takes the remaining steps, and saves the last that it takes. Returns a signal's exit status, or 0."""
    recipe, done = trainer.recipe, len(trainer.history)
    started = time.perf_counter()
    with Interruption() as interruption, progress_bar(total=recipe.steps, initial=done, unit="step") as bar:
        for _ in range(done, recipe.steps):
            step = trainer.step()
            speed = trainer.tokens_read / (time.perf_counter() - started)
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
