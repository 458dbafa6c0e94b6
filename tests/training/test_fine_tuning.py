"""LoRA, accumulation, activation checkpointing and mixed precision."""

import numpy as np
import pytest

import lightgrad as lg
from lightgrad._core.kernels import allocator
from lightgrad.errors import ArgumentError
from lightgrad.models import Llama
from tests.models.helpers import IDS, assert_close, losses_in, tiny, tiny_trainer


def gradients(model):
    return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}


def with_drawn_lora(model, rank=4, alpha=8):
    model.add_lora(rank, alpha)
    for name, weight in model.named_parameters():
        if name.endswith("lora_B"):  # at 0, A would get no gradient
            weight.data.normal_(0, 0.1)
    return model


def peak_bytes(function):
    allocator.empty_cache()
    before = allocator.statistics()["used"]
    function()
    return allocator.statistics()["peak"] - before


def test_lora_starts_as_the_base_model():
    model, ids = tiny().bfloat16(), lg.tensor(IDS)
    assert_close(model.add_lora(2)(ids), tiny().bfloat16().float()(ids))
    with pytest.raises(ArgumentError, match="has LoRA already"):
        model.add_lora(2)
    with pytest.raises(ArgumentError, match="rank must be at least 1"):
        tiny().add_lora(0)


def test_lora_has_the_gradients_and_the_export_of_merged_weights(torch, transformers, tmp_path):
    model = with_drawn_lora(tiny(attention_bias=True, tie_word_embeddings=True).bfloat16())
    base = tiny(attention_bias=True, tie_word_embeddings=True).bfloat16().float().state_dict()
    model.loss(lg.tensor(IDS), lg.tensor(IDS)).backward()
    model.save_pretrained(tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = theirs(torch.tensor(IDS), labels=torch.tensor(IDS))
    assert_close(model(lg.tensor(IDS)), expected.logits)

    expected.loss.backward()
    ours = dict(model.named_parameters())
    assert len(gradients(model)) == 2 * 7 * 2
    for name in (name.removesuffix(".lora_A") for name in ours if name.endswith(".lora_A")):
        a, b = (torch.tensor(ours[f"{name}.lora_{letter}"].tolist()) for letter in "AB")
        merged = theirs.get_parameter(f"{name}.weight")
        assert_close(base[f"{name}.weight"], merged - 2 * b @ a, 1e-6)
        assert_close(ours[f"{name}.lora_A"].grad, 2 * b.T @ merged.grad, 2e-6)
        assert_close(ours[f"{name}.lora_B"].grad, 2 * merged.grad @ a.T, 2e-6)
        assert (ours[f"{name}.weight"].dtype, ours[f"{name}.weight"].grad) == (lg.bfloat16, None)


def test_accumulation_gives_the_mean_over_tokens():
    ids = lg.tensor(IDS[:2, :4])
    labels = ids.clone()
    labels[0, 2:] = -100  # 1 and 3 labels count
    whole, parts = tiny(), tiny()
    whole.loss(ids, labels).backward()
    for row in (slice(0, 1), slice(1, 2)):
        parts.loss(ids[row], labels[row], num_items_in_batch=4).backward()
    for name, gradient in gradients(whole).items():
        assert_close(gradients(parts)[name], gradient, 2e-6)


@pytest.mark.parametrize("lora", [False, True])
def test_activation_checkpointing_saves_memory_and_changes_no_gradient(lora):
    ids = lg.randint(0, 50, (8, 64))

    def backward(checkpointing):
        model = tiny(num_hidden_layers=8)
        model = with_drawn_lora(model.bfloat16()) if lora else model
        if checkpointing:
            model.gradient_checkpointing_enable()
        return peak_bytes(lambda: model.loss(ids, ids).backward()), gradients(model)

    (plain_peak, expected), (peak, found) = backward(False), backward(True)
    assert peak < plain_peak / 2
    assert all(lg.equal(found[name], expected[name]) for name in expected)


def test_the_loss_never_holds_all_the_logits():
    model, ids = tiny(vocab_size=20_000), lg.randint(0, 50, (16, 65))
    assert peak_bytes(lambda: model.loss(ids, ids).backward()) < 16 * 64 * 20_000 * 4 / 2


def test_bfloat16_training_keeps_updates_that_bfloat16_would_lose():
    tokens = np.random.default_rng(0).integers(50, size=200)

    def trained(dtype):
        trainer = tiny_trainer(
            tiny(), tokens, 17, steps=3, batch_size=2, context=16, lr=1e-5, warm_up=3, dtype=dtype
        )
        return trainer, [trainer.step().loss for _ in range(3)]

    (narrow, losses), (wide, expected) = trained("bfloat16"), trained("float32")
    assert losses == pytest.approx(expected, abs=0.05) and losses != expected
    assert narrow.model(lg.tensor(IDS)).dtype is lg.bfloat16
    for weight, state in narrow.optimizer.state.items():
        assert weight.dtype is state["exp_avg"].dtype is state["exp_avg_sq"].dtype is lg.float32
    moved, wide_moved = (trainer.model.model.norm.weight.data.numpy() - 1 for trainer in (narrow, wide))
    assert np.corrcoef(moved, wide_moved)[0, 1] > 0.9  # next to 1, bfloat16 has steps of 0.004


def test_held_out_loss_is_the_mean_over_all_windows():
    tokens = np.random.default_rng(0).integers(50, size=200)
    trainer = tiny_trainer(tiny(), tokens, 9 * 16 + 1, steps=1, batch_size=4, context=16, lr=0, warm_up=1)
    ids = lg.tensor([tokens[-145:][start : start + 17].tolist() for start in range(0, 9 * 16, 16)])
    assert trainer.evaluate() == pytest.approx(tiny().loss(ids, ids).item(), abs=1e-5)


def test_how_a_run_is_computed_changes_only_rounding(run, text_file, base, out):
    def losses(*options):
        command = ["train", text_file, "--model", base, "--context", 16, "--batch-size", 5, "--steps", 6]
        assert run(*command, "--lr", 3e-3, "--out", out, "--overwrite", *options)[0] == 0
        return losses_in(out)

    expected = losses()
    assert expected[-1] < expected[0] - 0.5
    assert losses("--micro-batch-size", 2, "--gradient-checkpointing") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_lora_that_learns_nothing_exports_the_same_model(torch, run, stored, dtype, text_file, base, out):
    from safetensors.torch import load_file, save_file

    weights = {
        name: x.to(getattr(torch, stored)) for name, x in load_file(base / "model.safetensors").items()
    }
    save_file(weights, base / "model.safetensors")
    options = ["--lora", 2, "--lr", 0, "--steps", 2, "--context", 8, "--dtype", dtype]
    assert run("train", text_file, "--model", base, "--out", out, *options)[0] == 0
    exported = load_file(out / "model.safetensors")
    assert all(torch.equal(exported[name].double(), weight.double()) for name, weight in weights.items())


def test_dropout_is_for_the_steps_and_not_for_the_held_out_loss():
    tokens = np.random.default_rng(0).integers(50, size=200)
    recipe = {"steps": 1, "batch_size": 2, "context": 16, "lr": 0, "warm_up": 1}
    plain, dropping = (
        tiny_trainer(tiny(attention_dropout=rate), tokens, 17, **recipe) for rate in (0.0, 0.5)
    )
    assert plain.evaluate() == dropping.evaluate()
    assert abs(plain.step().loss - dropping.step().loss) > 1e-3


def test_the_command_trains_lora_on_a_frozen_base(run, text_file, base, out):
    _, output, _ = run("train", text_file, "--model", base, "--lora", 4, "--context", 16, "--out", out)
    before, after = (float(line.split()[-4]) for line in output.splitlines() if line.startswith("held-out"))
    assert after < before - 0.1
    frozen, tuned = Llama.from_pretrained(base), Llama.from_pretrained(out)
    for name, weight in tuned.state_dict().items():
        update = np.atleast_2d((weight - frozen.state_dict()[name]).numpy())
        assert np.linalg.matrix_rank(update, 1e-5) == (4 if "_proj" in name else 0)
