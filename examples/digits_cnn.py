"""Trains a convolutional classifier on scikit-learn's 1,797 handwritten digits of 8 by 8 pixels.

It is an ordinary PyTorch script but for the import.
"""

from sklearn.datasets import load_digits

import lightgrad as torch
from lightgrad import nn
from lightgrad.utils.data import DataLoader, TensorDataset, random_split

EPOCHS = 12

torch.manual_seed(0)
digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
training, held_out = random_split(TensorDataset(images, torch.tensor(digits.target)), [0.75, 0.25])

model = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Dropout(0.25),
    nn.Linear(32 * 4 * 4, 10),
)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)

for epoch in range(1, EPOCHS + 1):
    total = 0.0
    for x, labels in DataLoader(training, batch_size=32, shuffle=True):
        loss = nn.functional.cross_entropy(model(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(x)
    scheduler.step()
    print(f"epoch {epoch:2}: loss {total / len(training):.4f}")

model.eval()
with torch.no_grad():
    correct = sum((model(x).argmax(1) == labels).sum().item() for x, labels in DataLoader(held_out, 128))
print(f"held-out accuracy {correct / len(held_out):.2%} ({correct} of {len(held_out)})")
