"""The same program on both devices."""

import json

import numpy as np
import pytest

import lightgrad
from lightgrad._core.ops.quantized import quantize
from lightgrad.cli import _train, main
from lightgrad.errors import UnsupportedError
from lightgrad.models import CausalLM, Gemma2Config, Llama, LlamaConfig
from lightgrad.nn.utils import clip_grad_norm_
from tests.op_table.running import assert_close

from .comparing import host

CONFIG = LlamaConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=1,
    max_position_embeddings=32,
    tie_word_embeddings=True,
    bos_token_id=None,
    eos_token_id=None,
)
IDS = np.random.default_rng(0).integers(64, size=(2, 17))


def new_model(device, dtype=lightgrad.float32):
    lightgrad.manual_seed(0)
    return Llama(CONFIG).to(device, dtype)


def step(model, optimizer, device):
    ids = lightgrad.from_numpy(IDS).to(device)
    loss = model.loss(ids, ids)
    optimizer.zero_grad()
    loss.backward()
    clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss


@pytest.mark.parametrize(
    ("dtype", "rtol"), [(lightgrad.float64, 1e-10), (lightgrad.float32, 1e-5), (lightgrad.bfloat16, 2**-6)]
)
def test_training_steps_agree_with_the_cpu(dtype, rtol):
    losses, gradients = {}, {}
    for device in ("cpu", "cuda"):
        model = new_model(device, dtype)
        # With a tiny eps, Adam turns the rounding errors of gradients near zero into whole steps.
        optimizer = lightgrad.optim.AdamW(model.parameters(), lr=1e-2, eps=1e-4)
        losses[device] = [step(model, optimizer, device).item()]
        gradients[device] = {name: host(x.grad) for name, x in model.named_parameters()}
        losses[device] += [step(model, optimizer, device).item() for _ in range(4)]
        assert all(x.device.type == x.grad.device.type == device for x in model.parameters())
    assert losses["cuda"] == pytest.approx(losses["cpu"], rel=rtol)
    assert losses["cuda"][-1] < 0.9 * losses["cuda"][0]
    for name, expected in gradients["cpu"].items():
        assert_close(gradients["cuda"][name], expected, name)


@pytest.mark.parametrize("dtype", [lightgrad.float32, lightgrad.bfloat16])
def test_a_step_waits_only_to_read_the_loss(dtype, activity):
    model = new_model("cuda", dtype)
    optimizer = lightgrad.optim.AdamW(model.parameters())
    for steps_read in range(2):
        loss = step(model, optimizer, "cuda")
        assert activity.synchronizations == steps_read
        loss.item()
    assert activity.synchronizations == 2


def test_generation_agrees_with_the_cpu():
    prompt = lightgrad.from_numpy(IDS[:, :5])
    on_cpu, on_gpu = (
        new_model(place).generate(prompt.to(place), max_new_tokens=6) for place in ("cpu", "cuda")
    )
    assert on_gpu.is_cuda
    assert on_gpu.tolist() == on_cpu.tolist()


def test_a_saved_model_comes_back(tmp_path):
    new_model("cuda").save_pretrained(tmp_path)
    loaded, expected = Llama.from_pretrained(tmp_path).state_dict(), new_model("cpu").state_dict()
    assert {name: x.tolist() for name, x in loaded.items()} == {
        name: x.tolist() for name, x in expected.items()
    }


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Runs the command on short windows, and gives the losses in its log."""
    monkeypatch.setattr(_train, "DEFAULT_LENGTH", 3)  # of the sample at the end
    text = tmp_path / "text.txt"
    text.write_text("The same program runs on either device. " * 4)

    def run(*options):
        out = tmp_path / "-".join(options)
        assert not main(
            ["train", str(text), "--context", "8", "--batch-size", "2", "--out", str(out), *options]
        )
        return [json.loads(line)["loss"] for line in (out / "log.jsonl").read_text().splitlines()]

    return run


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("bfloat16", 2**-6)])
def test_the_train_command(dtype, rtol, train):
    on_cpu, on_gpu = (train("--steps", "2", "--dtype", dtype, "--device", place) for place in ("cpu", "cuda"))
    assert len(on_gpu) == 2
    assert on_gpu == pytest.approx(on_cpu, rel=rtol)


def test_the_train_command_waits_once_a_step(train, activity):
    train("--steps", "1", "--device", "cuda")
    for_one_step = activity.synchronizations
    train("--steps", "3", "--device", "cuda")
    assert activity.synchronizations - for_one_step == for_one_step + 2


@pytest.mark.parametrize("format", ["q8_0", "q4_0"])
def test_quantised_weights_are_refused_by_name(format, tmp_path):
    new_model("cpu").save_pretrained(tmp_path)
    model = Llama.from_pretrained(tmp_path, quantize=format)
    with pytest.raises(UnsupportedError, match=r"quantised weights .* not on cuda"):
        model.cuda()
    assert model.generate(lightgrad.from_numpy(IDS[:, :2]), max_new_tokens=1).shape == (2, 3)
    with pytest.raises(UnsupportedError, match="quantised weights"):
        quantize(lightgrad.ones(16, 32, device="cuda"), 8)


@pytest.mark.parametrize("cap", [None, 0.5])
def test_windows_packing_and_padded_prompts_agree_with_the_cpu(cap):
    sizes = {
        name: value for name, value in vars(CONFIG).items() if name.endswith(("size", "heads", "layers"))
    }
    config = Gemma2Config(
        **sizes, head_dim=8, sliding_window=4, attn_logit_softcapping=cap, initializer_range=0.2
    )
    results = []
    for device in ("cpu", "cuda"):
        lightgrad.manual_seed(0)
        model, ids = CausalLM(config).to(device), lightgrad.tensor(IDS, device=device)
        model.loss(ids, ids, position_ids=lightgrad.arange(17, device=device)[None] % 10).backward()
        tokens = model.generate(ids, 2, attention_mask=ids > 9).tolist()
        results.append((host(model.model.embed_tokens.weight.grad), tokens))
    (expected, expected_tokens), (gradient, tokens) = results
    np.testing.assert_allclose(np.asarray(gradient), np.asarray(expected), 0, 1e-5, equal_nan=False)
    assert tokens == expected_tokens
