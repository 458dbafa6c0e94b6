"""Networks on images."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.programs.training import Program


def labelled_images(batch, channels, side):
    return lambda rng: (rng.normal(size=(batch, channels, side, side)), rng.integers(10, size=batch))


class ResidualBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut = nn.Identity()
        if stride != 1 or inputs != outputs:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.shortcut = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x):
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        out += self.shortcut(x)
        return self.relu(out)


def conv_bn_relu(inputs, outputs, size, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def classifier(layers, channels, batch, side):
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))
    return Program(model, lambda x, y: F.cross_entropy(model(x), y), labelled_images(batch, 3, side))


def resnet(batch=32, side=32, width=16, blocks=3):
    """ResNet-20, as for CIFAR-10."""
    layers, channels = [conv_bn_relu(3, width, 3)], width
    for outputs in (width, 2 * width, 4 * width):
        for _ in range(blocks):
            layers.append(ResidualBlock(channels, outputs, stride=outputs // channels))
            channels = outputs
    return classifier(layers, channels, batch, side)


def separable(batch=32, side=32, width=32):
    """The first half of a MobileNet."""
    layers, channels = [conv_bn_relu(3, width, 3)], width
    for factor, stride in ((2, 1), (4, 2), (4, 1), (8, 2), (8, 1)):
        layers.append(conv_bn_relu(channels, channels, 3, stride, groups=channels))
        layers.append(conv_bn_relu(channels, factor * width, 1))
        channels = factor * width
    return classifier(layers, channels, batch, side)


class SmallCNN(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1 = nn.Conv2d(1, width, 5)
        self.conv2 = nn.Conv2d(width, 2 * width, 5)
        self.fc1 = nn.Linear(2 * width * 4 * 4, 128)
        self.fc2 = nn.Linear(128, 10)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        x = F.relu(self.fc1(torch.flatten(x, 1)))
        return F.log_softmax(self.fc2(x), dim=1)


def small_cnn(batch=64, width=16):
    model = SmallCNN(width)
    return Program(model, lambda x, y: F.nll_loss(model(x), y), labelled_images(batch, 1, 28))


class VAE(nn.Module):
    def __init__(self, hidden, latent):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(784, hidden), nn.ReLU())
        self.mean, self.log_variance = nn.Linear(hidden, latent), nn.Linear(hidden, latent)
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.ReLU(), nn.Linear(hidden, 784))

    def forward(self, x):
        features = self.encoder(x)
        mean, log_variance = self.mean(features), self.log_variance(features)
        z = mean + torch.exp(0.5 * log_variance) * torch.randn_like(mean) if self.training else mean
        return torch.sigmoid(self.decoder(z)), mean, log_variance


def vae(batch=128, hidden=400, latent=20):
    model = VAE(hidden, latent)

    def loss(x):
        rebuilt, mean, log_variance = model(x)
        divergence = 0.5 * torch.sum(mean.pow(2) + log_variance.exp() - 1 - log_variance)
        return (F.binary_cross_entropy(rebuilt, x, reduction="sum") + divergence) / len(x)

    return Program(model, loss, lambda rng: (rng.random((batch, 784)),), draws=True)
