"""Each layer against PyTorch's: keys, printed form, outputs, gradients and buffers, in both modes."""

import copy
import pickle

import numpy as np
import pytest

import lightgrad
from lightgrad import nn
from lightgrad.errors import ArgumentError, DTypeError, ShapeError
from tests.op_table.running import flattened

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def case(name, *settings, **options):
    """`case(...)(...)` takes the layer's settings, then its inputs. Arrays become tensors."""

    def with_inputs(*inputs, **keywords):
        def make(lib):
            arguments, named = as_tensors(lib, (settings, options), requires_grad=False)
            return getattr(lib.nn, name)(*arguments, **named).double()

        return pytest.param(make, (inputs, keywords), id=name)

    return with_inputs


def as_tensors(lib, value, requires_grad=True, device="cpu"):
    if isinstance(value, np.ndarray):
        return lib.tensor(value, requires_grad=requires_grad and value.dtype.kind == "f", device=device)
    if isinstance(value, dict):
        return {key: as_tensors(lib, part, requires_grad, device) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(as_tensors(lib, part, requires_grad, device) for part in value)
    return value


X, Y, IMAGES, SIGNALS = normal(4, 5), normal(4, 5), normal(2, 4, 7, 6), normal(2, 4, 9)
PROBABILITIES, CLASSES = RNG.uniform(0.1, 0.9, (4, 5)), np.array([0, 3, 3, 1])
QUERY, KEY, VALUE = normal(3, 2, 8), normal(5, 2, 8), normal(5, 2, 8)
PADDING = np.array([[False] * 5, [False, False, False, True, True]])
FUTURE = np.triu(np.ones((5, 5), bool), 1)
SIGNS = np.array([1, -1, -1, 1])
SEQUENCE = normal(5, 2, 3)

CASES = [
    case("LeakyReLU", 0.2)(X),
    case("ELU", 0.5)(X),
    case("Softplus", 2.0, 1.0)(X),
    case("LogSigmoid")(X),
    case("Flatten")(IMAGES),
    case("Unflatten", 1, (2, 2))(IMAGES),
    case("Dropout", 1.0)(X),
    case("Dropout2d", 1.0)(IMAGES),
    case("CosineSimilarity", 0)(X, Y),
    case("Conv1d", 4, 6, 3, 2, 1, 2, 2, False)(SIGNALS),
    case("Conv1d", 4, 3, 3, padding=2, padding_mode="circular")(SIGNALS),
    case("Conv2d", 4, 3, (3, 2), padding=(1, 0))(IMAGES),
    case("Conv2d", 4, 3, (2, 3), padding="same", padding_mode="reflect")(IMAGES),
    case("Conv3d", 2, 3, (2, 1, 3), padding=1, padding_mode="replicate")(IMAGES),
    case("ConvTranspose1d", 4, 6, 3, 2, 1, 1, 2, False, 2)(SIGNALS),
    case("ConvTranspose2d", 4, 3, 3, stride=(2, 3), padding=1)(IMAGES, output_size=[2, 3, 14, 18]),
    case("ConvTranspose3d", 2, 3, 2, stride=2)(IMAGES, output_size=[8, 15, 12]),
    case("MaxPool1d", 2)(SIGNALS),
    case("MaxPool2d", 3, 2, 1, return_indices=True, ceil_mode=True)(IMAGES),
    case("AvgPool1d", (3,), (2,), (1,), True, False)(SIGNALS),
    case("AvgPool2d", 3, 2, 1, True, False)(IMAGES),
    case("AvgPool2d", 2, divisor_override=3)(IMAGES),
    case("AdaptiveAvgPool2d", (3, 2))(IMAGES),
    case("MaxPool3d", 2, 1)(IMAGES),
    case("AvgPool3d", 2, 1, 1)(IMAGES),
    case("AdaptiveAvgPool1d", 3)(SIGNALS),
    case("AdaptiveAvgPool3d", (1, None, 2))(IMAGES),
    case("AdaptiveMaxPool1d", 1)(SIGNALS),
    case("AdaptiveMaxPool2d", 3, return_indices=True)(IMAGES),
    case("AdaptiveMaxPool3d", 2)(IMAGES),
    case("Hardtanh", -0.5, 0.25)(X),
    case("ReLU6")(6 * X),
    case("BatchNorm3d", 4)(IMAGES[..., None]),
    case("LayerNorm", [7, 6])(IMAGES),
    case("LayerNorm", 5, 0.1, bias=False)(X),
    case("GroupNorm", 2, 4)(IMAGES),
    case("GroupNorm", 2, 4, affine=False)(SIGNALS),
    case("BatchNorm1d", 5)(X),
    case("BatchNorm1d", 4, momentum=None, affine=False)(SIGNALS),
    case("BatchNorm2d", 4, 0.1, 0.5)(IMAGES),
    case("BatchNorm2d", 4, track_running_stats=False)(IMAGES),
    case("L1Loss", reduction="sum")(X, Y),
    case("HuberLoss", "none", 0.5)(X, Y),
    case("SmoothL1Loss", beta=0.5)(X, Y),
    case("KLDivLoss", reduction="batchmean", log_target=True)(X, Y),
    case("BCELoss", PROBABILITIES[0])(PROBABILITIES, PROBABILITIES[::-1].copy()),
    case("BCEWithLogitsLoss", PROBABILITIES[0], pos_weight=PROBABILITIES[1])(X, PROBABILITIES),
    case("NLLLoss", PROBABILITIES[0], ignore_index=1)(X, CLASSES),
    case("CrossEntropyLoss", PROBABILITIES[0], label_smoothing=0.1)(X, CLASSES),
    *(case(name)(X) for name in ("SELU", "Mish", "Hardswish", "Tanhshrink", "Softsign")),
    *(case(name, 0.25)(X) for name in ("CELU", "Hardshrink", "Softshrink")),
    *(case(name, 0)(X) for name in ("GLU", "Softmin")),
    case("Hardsigmoid")(8 * np.sign(X)),
    case("Softmax2d")(SIGNALS),
    case("PReLU", 4)(IMAGES),
    case("RReLU", 0.25, 0.25)(X),
    case("Threshold", 0.5, 2.0)(X),
    *(case(name, 1.0)(SIGNALS) for name in ("Dropout1d", "AlphaDropout", "FeatureAlphaDropout")),
    case("Dropout3d", 1.0)(IMAGES),
    case("Upsample", scale_factor=2, mode="bilinear", align_corners=True)(IMAGES),
    case("UpsamplingNearest2d", (14, 3))(IMAGES),
    case("UpsamplingBilinear2d", 5)(IMAGES),
    case("PixelShuffle", 2)(IMAGES),
    case("PixelUnshuffle", 2)(IMAGES[:, :, :6]),
    case("ChannelShuffle", 2)(IMAGES),
    case("Unfold", 2, 2, 1, 3)(IMAGES),
    case("Fold", (4, 4), 2)(SIGNALS),
    case("ZeroPad2d", (1, 0, -1, 2))(IMAGES),
    case("ConstantPad1d", 2, 0.5)(SIGNALS),
    case("ReflectionPad2d", 2)(IMAGES),
    case("ReplicationPad3d", 1)(IMAGES),
    case("CircularPad1d", (1, 2))(SIGNALS),
    case("LPPool2d", 2, 3, 2)(IMAGES),
    case("MaxUnpool1d", 2)(X[:1, :3], np.array([[1, 2, 6]]), [7]),
    case("InstanceNorm1d", 4)(X),
    case("InstanceNorm2d", 4, 0.1, 0.5, True, True)(IMAGES),
    case("InstanceNorm3d", 2, affine=True)(IMAGES),
    case("SyncBatchNorm", 4)(SIGNALS),
    case("LocalResponseNorm", 3, 0.5)(IMAGES),
    case("Bilinear", 5, 5, 3)(X, Y),
    case("PairwiseDistance", 1.5)(X, Y),
    case("Embedding", 5, 3, 1, 0.75, 1.0, True)(CLASSES),
    case("EmbeddingBag", 5, 3, 0.75, mode="max")(CLASSES, np.array([0, 1])),
    case("MSELoss", False)(X, Y),
    case("CrossEntropyLoss", None, None, 3, False)(X, CLASSES),
    case("SoftMarginLoss")(X, np.sign(Y).astype(int)),
    case("MultiLabelSoftMarginLoss", PROBABILITIES[0])(X, PROBABILITIES),
    case("PoissonNLLLoss", False, True, eps=0.5)(PROBABILITIES, 4 * PROBABILITIES),
    case("GaussianNLLLoss", full=True, eps=0.5)(X, Y, PROBABILITIES),
    case("CTCLoss", 2, "sum")(SIGNALS, CLASSES, [2] * 4, [1] * 4),
    case("MarginRankingLoss", 0.5)(X[:, 0], Y[:, 0], SIGNS),
    case("CosineEmbeddingLoss", -0.5)(X, Y, SIGNS),
    case("HingeEmbeddingLoss", 0.5)(X[:, 0], SIGNS),
    case("TripletMarginLoss", 0.5, 1.0, swap=True)(X, Y, PROBABILITIES),
    case("TripletMarginWithDistanceLoss", margin=2.0)(X, Y, PROBABILITIES),
    case("MultiMarginLoss", 2, 0.5, PROBABILITIES[0])(X, CLASSES),
    case("MultiLabelMarginLoss")(X[:, 0], np.array([3, 0, -1, 1])),
    case("MultiheadAttention", 8, 2)(QUERY, KEY, VALUE, PADDING),
    case("MultiheadAttention", 8, 2, dropout=1.0)(QUERY, KEY, VALUE, need_weights=False),
    case("MultiheadAttention", 8, 4, bias=False)(
        QUERY, KEY, VALUE, attn_mask=normal(8, 3, 5), average_attn_weights=False
    ),
    case("MultiheadAttention", 8, 2, add_bias_kv=True, add_zero_attn=True)(QUERY, KEY, VALUE, PADDING, False),
    case("MultiheadAttention", 8, 2, kdim=3, vdim=4, batch_first=True)(
        normal(2, 3, 8), normal(2, 5, 3), normal(2, 5, 4), PADDING, attn_mask=FUTURE[:3]
    ),
    case("MultiheadAttention", 8, 2)(QUERY[:, 0], KEY[:, 0], VALUE[:, 0], PADDING[1]),
    case("MultiheadAttention", 8, 2)(KEY, KEY, VALUE, None, False, FUTURE, is_causal=True),
    case("MultiheadAttention", 8, 2)(KEY, KEY, VALUE, PADDING, True, FUTURE, is_causal=True),
    case("Transformer", 8, 2, 2, 2, 6, 0.0)(QUERY, KEY, tgt_mask=FUTURE, tgt_key_padding_mask=PADDING),
    case("Transformer", 8, 4, 1, 1, 6, 0.0, "gelu", norm_first=True, bias=False)(
        KEY, KEY, FUTURE, FUTURE, normal(5, 5)
    ),
    case("TransformerEncoderLayer", 8, 2, 6, 0.0, batch_first=True)(KEY.swapaxes(0, 1), None, PADDING),
    case("TransformerDecoderLayer", 8, 2, 6, 1.0)(QUERY[:, 0], KEY[:, 0], memory_key_padding_mask=PADDING[1]),
    case("RNN", 3, 4, 2, bidirectional=True)(SEQUENCE, normal(4, 2, 4)),
    case("RNN", 3, 4, 1, "relu", False, True)(SEQUENCE),
    case("RNNCell", 3, 4, False, "relu")(SEQUENCE[0], normal(2, 4)),
    case("LSTMCell", 3, 4)(SEQUENCE[0], (normal(2, 4), normal(2, 4))),
    case("LSTMCell", 3, 4, bias=False)(SEQUENCE[0, 0]),
    case("GRUCell", 3, 4)(SEQUENCE[0, 0], normal(4)),
    case("LSTM", 3, 4)(SEQUENCE),
    case("LSTM", 3, 4, 2, batch_first=True, bidirectional=True)(SEQUENCE, (normal(4, 5, 4), normal(4, 5, 4))),
    case("LSTM", 3, 4, 2, bias=False, proj_size=2)(SEQUENCE[:, 0], (normal(2, 2), normal(2, 4))),
    case("LSTM", 3, 4, 3, dropout=1.0)(SEQUENCE),
    case("GRU", 3, 4, bias=False)(SEQUENCE[:, 0]),
    case("GRU", 3, 4, 2, batch_first=True, bidirectional=True)(SEQUENCE, normal(4, 5, 4)),
]


def random_state(layer):
    rng = np.random.default_rng(1)
    return {
        name: rng.uniform(0.1 if "var" in name else -0.9, 0.9, tuple(value.shape))
        for name, value in layer.state_dict().items()
        if name in dict(layer.named_parameters()) or name.startswith("running")
    }


def observe(lib, layer, arguments, device="cpu"):
    """Outputs, gradients and state after two calls in training mode and one in evaluation mode."""
    layer.load_state_dict(as_tensors(lib, random_state(layer), requires_grad=False), strict=False)
    rng, seen = np.random.default_rng(2), []
    for training in (True, True, False):
        inputs, keywords = as_tensors(lib, arguments, device=device)
        outputs = [x for x in flattened(layer.train(training)(*inputs, **keywords)) if x is not None]
        tracked = [x for x in outputs if x.requires_grad]
        cotangents = [lib.tensor(rng.standard_normal(tuple(x.shape)), device=device) for x in tracked]
        lib.autograd.backward(tracked, cotangents)
        leaves = [*flattened([*inputs, *keywords.values()]), *layer.parameters()]
        gradients = [x.grad for x in leaves if getattr(x, "requires_grad", False)]
        tensors = [*outputs, *gradients, *layer.state_dict().values()]
        assert all(x.device.type == device for x in tensors)
        seen += [x.detach().cpu().numpy().copy() for x in tensors]
    return seen


def assert_all_close(ours, theirs):
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11, equal_nan=False, strict=True)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:size_average")
@pytest.mark.parametrize(("make", "arguments"), CASES)
def test_layers_match_pytorch(torch, make, arguments):
    ours, theirs = make(lightgrad), make(torch)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert repr(ours) == repr(theirs).replace("NonDynamicallyQuantizable", "")
    assert_all_close(observe(lightgrad, ours, arguments), observe(torch, theirs, arguments))


@pytest.mark.filterwarnings("ignore:size_average")
@pytest.mark.parametrize(("make", "arguments"), CASES)
def test_layers_survive_pickle_and_deepcopy(make, arguments):
    layer = make(lightgrad)
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))]
    expected = observe(lightgrad, layer, arguments)
    for duplicate in copies:
        assert_all_close(observe(lightgrad, duplicate, arguments), expected)


def test_random_layers_have_their_distributions():
    lightgrad.manual_seed(0)
    functional, x = nn.functional, lightgrad.randn(200, 100, 2)
    for layer in nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3):
        assert (float(layer(x).mean()), float(layer(x).std())) == pytest.approx((0, 1), abs=0.03)
    kept = functional.dropout1d(x, 0.25) != 0
    assert kept[..., 0].equal(kept[..., 1]) and float(kept.float().mean()) == pytest.approx(0.75, abs=0.02)
    assert functional.dropout3d(x[..., None]).flatten(1).count_nonzero(1).unique().tolist() == [0, 200]
    slopes = (nn.RReLU(0.2, 0.4)(x) / x)[x < 0]
    assert [float(slopes.min()), float(slopes.mean()), float(slopes.max())] == pytest.approx(
        [0.2, 0.3, 0.4], abs=0.01
    )
    draws = functional.gumbel_softmax(lightgrad.tensor([0.1, 0.2, 0.7]).log().expand(20000, 3), hard=True)
    assert draws.unique().tolist() == [0, 1] and draws.mean(0).tolist() == pytest.approx(
        [0.1, 0.2, 0.7], abs=0.02
    )


def test_layers_made_from_others_share_their_tensors():
    vectors = lightgrad.ones(3, 2)
    table, bags = (
        nn.Embedding.from_pretrained(vectors, True, 1),
        nn.EmbeddingBag.from_pretrained(vectors, False),
    )
    assert table.weight.data_ptr() == bags.weight.data_ptr() == vectors.data_ptr() and vectors.all()
    assert (table.weight.requires_grad, table.padding_idx, bags.weight.requires_grad) == (False, 1, True)
    batch, instance = nn.BatchNorm2d(3).eval(), nn.InstanceNorm2d(3)
    synced, other = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(batch, instance))
    assert type(synced) is nn.SyncBatchNorm and not synced.training and other is instance
    assert synced.weight is batch.weight and synced.running_var is batch.running_var


def test_top_level_spellings_take_pytorchs_arguments(torch):
    def results(lib):
        x, filters, ids = as_tensors(lib, (IMAGES, IMAGES[..., :2], CLASSES))
        scale, shift, mean, variance = lib.tensor(PROBABILITIES.T[:4])
        statistics = scale, shift, mean, variance, False, 0.1, 0.5, False
        found = [lib.conv2d(x, filters), lib.dropout(x, 1.0, train=True), lib.embedding(x[0, 0], ids)]
        found += [
            lib.layer_norm(x, [6], None, None, 0.5, False),
            lib.group_norm(x, 2, scale, shift, 0.5, False),
        ]
        found += [lib.batch_norm(x, *statistics), lib.instance_norm(x, *statistics)]
        return [y.detach().numpy() for y in found]

    assert_all_close(results(lightgrad), results(torch))


def test_self_attention_shares_one_projection():
    attention, x = nn.MultiheadAttention(8, 2), lightgrad.randn(5, 2, 8)
    assert attention(x, x, x)[0].allclose(attention(x, x.clone(), x.clone())[0], atol=1e-6)


def test_a_query_that_may_see_no_key_gives_the_output_bias():
    attention, x = nn.MultiheadAttention(4, 2), lightgrad.randn(3, 4, requires_grad=True)
    nn.init.ones_(attention.out_proj.bias)
    out, weights = attention(x, x, x, key_padding_mask=lightgrad.ones(3, dtype=lightgrad.bool))
    out.sum().backward()
    assert (out == 1).all() and (weights == 0).all() and (x.grad == 0).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.Conv2d(16, 256, 3, groups=2),
        lambda nn: nn.ConvTranspose2d(16, 256, 3, groups=2),
        lambda nn: nn.LSTM(20, 64, bidirectional=True),
        lambda nn: nn.GRU(20, 100),
        lambda nn: nn.MultiheadAttention(256, 2, add_bias_kv=True),
        lambda nn: nn.MultiheadAttention(64, 2, kdim=32),
        lambda nn: nn.Sequential(nn.BatchNorm2d(3), nn.LayerNorm(3), nn.GroupNorm(1, 3)),
    ],
)
def test_initial_values_are_distributed_as_pytorchs(torch, make):
    torch.manual_seed(0)
    theirs = make(torch.nn).state_dict()
    for name, value in make(nn).state_dict().items():
        ours, expected = value.numpy(), theirs[name].numpy()
        assert ours.dtype == expected.dtype
        assert np.sqrt(np.mean(ours**2)) == pytest.approx(np.sqrt(np.mean(expected**2)), rel=0.2), name
        assert ours.mean() == pytest.approx(expected.mean(), abs=0.3 * float(expected.std())), name


def attend(**options):
    x = lightgrad.zeros(3, 2, 4)
    return nn.MultiheadAttention(4, 2)(x, x, **{"value": x, **options})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ShapeError, "Conv2d: 3 and 4 channels"),
        (lambda: nn.Conv2d(3, 4, 3, padding="full"), ArgumentError, "Conv2d: .*'full'"),
        (lambda: nn.Conv1d(3, 4, 3, padding_mode="wrap"), ArgumentError, "Conv1d: .*'wrap'"),
        (lambda: nn.ConvTranspose1d(3, 4, 3, padding_mode="reflect"), ArgumentError, "must be 'zeros'"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, 2)(lightgrad.zeros(1, 4), [11]), ArgumentError, r"to \(10,\)"),
        (lambda: nn.Dropout(2), ArgumentError, "Dropout: p .* 2"),
        (lambda: nn.GroupNorm(2, 3), ShapeError, "GroupNorm: 3 channels"),
        (lambda: nn.BatchNorm2d(3)(lightgrad.zeros(2, 3)), ShapeError, "BatchNorm2d: .* 4 axes"),
        (lambda: nn.MultiheadAttention(5, 2), ShapeError, "2 heads"),
        (lambda: attend(value=lightgrad.zeros(4, 2, 4)), ShapeError, "one length"),
        (lambda: attend(key_padding_mask=lightgrad.zeros(3, 2)), ShapeError, r"key_padding_mask .*\(2, 3\)"),
        (lambda: attend(attn_mask=lightgrad.zeros(3, 3).long()), DTypeError, "attn_mask .*int64"),
        (lambda: attend(is_causal=True), ArgumentError, "attn_mask"),
        (lambda: nn.GRU(3, 4, proj_size=2), ArgumentError, "GRU: .*proj_size"),
        (lambda: nn.RNN(3, 4, nonlinearity="gelu"), ArgumentError, "RNN: .*'gelu'"),
        (
            lambda: nn.GRUCell(3, 4)(lightgrad.zeros(2, 3), lightgrad.zeros(1, 4)),
            ShapeError,
            r"GRUCell: .*\(2, 4\)",
        ),
        (lambda: nn.Transformer(4, 2, activation="tanh"), ArgumentError, "'tanh'"),
        (lambda: nn.LSTM(3, 0), ArgumentError, "LSTM: .*positive"),
        (lambda: nn.LSTM(3, 4)(lightgrad.zeros(5, 2, 4)), ShapeError, "LSTM: .*3 features"),
        (lambda: nn.LSTM(3, 4)(lightgrad.zeros(0, 2, 3)), ShapeError, "LSTM: .*empty"),
        (lambda: nn.LSTM(3, 4)(lightgrad.zeros(5, 3), lightgrad.zeros(2, 1, 4)), ArgumentError, "pair"),
        (
            lambda: nn.GRU(3, 4)(lightgrad.zeros(5, 2, 3), lightgrad.zeros(1, 1, 4)),
            ShapeError,
            r"\(1, 2, 4\)",
        ),
    ],
)
def test_bad_settings_and_inputs_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
