"""Training scripts that are written once, and give the same losses with either library as `torch`."""

import numpy as np
import pytest

import lightgrad

RNG = np.random.default_rng(0)
IMAGES = RNG.standard_normal((48, 1, 8, 8), "f")
LABELS = IMAGES[:, 0].reshape(48, 4, 16).sum(2).argmax(1)
TOKENS = np.cumsum(RNG.integers(1, 3, (24, 9)), axis=1) % 7


def mlp(torch, start):
    nn = torch.nn
    model = start(
        nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 4))
    )
    data = torch.utils.data.TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS))
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=8)
    for _ in range(8):
        for x, y in torch.utils.data.DataLoader(data, batch_size=20):
            optimizer.zero_grad()
            loss = criterion(model(x), y)
            loss.backward()
            optimizer.step()
            yield loss.item()
        scheduler.step()


def cnn(torch, start):
    nn, F = torch.nn, torch.nn.functional

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv1 = nn.Conv2d(1, 6, 3, padding=1, bias=False)
            self.norm = nn.BatchNorm2d(6)
            self.conv2 = nn.Conv2d(6, 8, 3, padding="same", groups=2)
            self.head = nn.Linear(32, 4)

        def forward(self, x):
            x = F.max_pool2d(F.relu(self.norm(self.conv1(x))), 2)
            x = F.avg_pool2d(F.leaky_relu(self.conv2(x)), 2)
            return F.log_softmax(self.head(x.view(x.size(0), -1)), dim=1)

    model = start(Net())
    x, y = torch.tensor(IMAGES), torch.tensor(LABELS)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True, weight_decay=1e-3)
    for _ in range(24):
        optimizer.zero_grad()
        loss = F.nll_loss(model(x), y)
        loss.backward()
        optimizer.step()
        yield loss.item()
    model.eval()
    with torch.no_grad():
        yield F.nll_loss(model(x), y).item()


def lstm(torch, start):
    nn = torch.nn
    parts = {"embed": nn.Embedding(7, 8), "rnn": nn.LSTM(8, 16, 2, batch_first=True), "out": nn.Linear(16, 7)}
    model = start(nn.ModuleDict(parts))
    tokens = torch.tensor(TOKENS)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=0.01, eps=1e-4)
    for _ in range(12):
        state = None
        for first in (0, 4):  # truncated backpropagation through time
            hidden, state = model["rnn"](model["embed"](tokens[:, first : first + 4]), state)
            state = tuple(part.detach() for part in state)
            logits = model["out"](hidden).transpose(1, 2)
            loss = nn.functional.cross_entropy(logits, tokens[:, first + 1 : first + 5])
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()
            yield loss.item()


@pytest.mark.parametrize("script", [mlp, cnn, lstm])
def test_the_loss_curves_agree(torch, script):
    weights = {}

    def remember(model):
        weights.update({name: value.numpy().copy() for name, value in model.state_dict().items()})
        return model

    def restore(model):
        model.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        return model

    ours, theirs = list(script(lightgrad, remember)), list(script(torch, restore))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, equal_nan=False)
    assert min(ours) < 0.6 * ours[0]
