"""Packed sequences, and the parts of attention and the Transformer that test_layers.py cannot reach."""

import copy
import pickle

import numpy as np
import pytest

import lightgrad
from lightgrad import nn
from lightgrad.errors import ArgumentError, ShapeError
from lightgrad.nn.utils import rnn
from tests.nn.test_layers import as_tensors, assert_all_close, normal, random_state
from tests.op_table.running import flattened

LENGTHS, PADDED = [2, 5, 1, 5, 4], normal(6, 5, 3)


def with_gradients(lib, results, leaves):
    results = [x for x in flattened(results) if x is not None]
    total = sum((x * (number + 1)).sin().sum() for number, x in enumerate(results) if x.requires_grad)
    return [x.detach().cpu().numpy() for x in (*results, *lib.autograd.grad(total, leaves))]


def filled(lib, layer):
    layer.double().load_state_dict(as_tensors(lib, random_state(layer), requires_grad=False))
    return layer


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_padding(torch, batch_first):
    def run(lib):
        utils, x = lib.nn.utils.rnn, as_tensors(lib, PADDED)
        packed = utils.pack_padded_sequence(
            x.transpose(0, 1) if batch_first else x, LENGTHS, batch_first, False
        )
        parts = utils.unpack_sequence(packed)
        results = [
            tuple(packed),
            utils.pad_packed_sequence(packed, batch_first, -1.0, 7),
            utils.pad_sequence([*parts, parts[0][:0]], batch_first, 2.0, "left"),
            tuple(utils.pack_sequence([parts[1], parts[0]])),
            utils.unpad_sequence(x * 1, lib.tensor([*LENGTHS, 3][: 5 + batch_first]), batch_first),
        ]
        return with_gradients(lib, results, [x])

    assert_all_close(run(lightgrad), run(torch))


def run_packed(lib, name, options, device="cpu"):
    layer = filled(lib, getattr(lib.nn, name)(3, 4, 2, bidirectional=True, **options)).to(device)
    rng = np.random.default_rng(3)
    sizes = (options.get("proj_size", 4), 4)[: 1 + (name == "LSTM")]
    x, *state = as_tensors(lib, (PADDED, *(rng.normal(size=(4, 5, n)) for n in sizes)), device=device)
    packed = lib.nn.utils.rnn.pack_padded_sequence(x, lib.tensor(LENGTHS), enforce_sorted=False)
    output, last = layer(packed, tuple(state) if name == "LSTM" else state[0])
    results = [lib.nn.utils.rnn.pad_packed_sequence(output)[0], last, layer(packed)[1]]
    return with_gradients(lib, results, [x, *state, *flattened(layer.all_weights)])


@pytest.mark.parametrize(
    ("name", "options"), [("LSTM", {}), ("LSTM", {"proj_size": 2}), ("GRU", {"bias": False}), ("RNN", {})]
)
def test_packed_sequences_through_the_layers(torch, name, options):
    assert_all_close(run_packed(lightgrad, name, options), run_packed(torch, name, options))


def test_second_derivatives_through_a_packed_sequence():
    layer, x = nn.LSTM(1, 2, bidirectional=True).double(), lightgrad.randn(3, 2, 1).double().requires_grad_()
    assert lightgrad.autograd.gradgradcheck(lambda x: layer(rnn.pack_padded_sequence(x, [3, 1]))[0].data, [x])


def test_a_packed_sequence_converts_and_copies():
    packed = rnn.pack_sequence([lightgrad.ones(1), lightgrad.zeros(2)], enforce_sorted=False)
    assert packed.to("cpu") is packed and not packed.is_cuda
    for other in (packed.double(), copy.deepcopy(packed), pickle.loads(pickle.dumps(packed))):
        assert [x.tolist() for x in rnn.unpack_sequence(other)] == [[1], [0, 0]]
    assert packed.double().data.dtype is lightgrad.float64


@pytest.mark.parametrize(
    ("lengths", "message"),
    [([1, 2], "decreasing"), ([4, 1], "1 to 3"), ([1, 0], "1 to 3"), ([1], "2 lengths")],
)
def test_lengths_that_do_not_fit_are_refused(lengths, message):
    with pytest.raises(ArgumentError, match=message):
        rnn.pack_padded_sequence(lightgrad.zeros(3, 2, 1), lengths)


@pytest.mark.parametrize("sizes", [[1, 2], [2, 2], [3, 0]])
def test_batch_sizes_that_do_not_fit_are_refused(sizes):
    with pytest.raises(ShapeError, match="GRU: batch_sizes"):
        nn.GRU(1, 1)(rnn.PackedSequence(lightgrad.zeros(3, 1), lightgrad.tensor(sizes)))


def test_attention_to_static_keys(torch):
    arrays = normal(3, 2, 4), normal(12, 4), normal(4, 4), normal(4, 5, 2), normal(4, 5, 2), normal(2, 5)

    def run(lib):
        x, into, out, keys, values, padding = leaves = as_tensors(lib, arrays)
        results = lib.nn.functional.multi_head_attention_forward(
            x, x, x, 4, 2, into, None, None, None, True, 0.5, out, None, False, padding,
            static_k=keys, static_v=values,
        )  # fmt: skip
        return with_gradients(lib, results, leaves)

    assert_all_close(run(lightgrad), run(torch))


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("padding", [[0, 0, 1], [0, 1, 0]])
def test_an_encoder_gives_pytorchs_values_at_padding_in_inference(torch, norm_first, padding):
    def run(lib):
        layer = lib.nn.TransformerEncoderLayer(4, 2, 6, batch_first=True, norm_first=norm_first)
        encoder = filled(lib, lib.nn.TransformerEncoder(layer, 2)).eval()
        with lib.no_grad():
            return [encoder(lib.tensor(x), None, lib.tensor([[0, 0, 0], padding]).bool()).numpy()]

    x = normal(2, 3, 4)
    assert_all_close(run(lightgrad), run(torch))


@pytest.mark.filterwarnings("ignore:.*(nested|replaced by relu)")
def test_an_activation_that_is_a_module(torch):
    def run(lib):
        model = filled(lib, lib.nn.Transformer(4, 2, 1, 1, 6, 0.0, lib.nn.PReLU()))
        return [model(lib.tensor(x), lib.tensor(x)).detach().numpy()]

    x = normal(3, 4)
    assert_all_close(run(lightgrad), run(torch))


@pytest.mark.parametrize("dtype", [lightgrad.float32, lightgrad.bfloat16])
def test_sequence_layers_under_autocast(dtype):
    x, attention, lstm = lightgrad.randn(3, 2, 4).to(dtype), nn.MultiheadAttention(4, 2), nn.LSTM(4, 2)
    with lightgrad.autocast("cpu"):
        attended, output = attention(x, x, x)[0], lstm(x)[0]
    assert attended.dtype is lightgrad.bfloat16 and output.equal(lstm(x.float())[0].to(dtype))
    assert attended.float().allclose(attention(*[x.float()] * 3)[0], atol=0.05)
