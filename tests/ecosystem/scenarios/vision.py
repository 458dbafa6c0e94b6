import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageClassification, pipeline

from tests.ecosystem.recording import fill, record, record_saved, record_training

NAME = "facebook/dinov2-small"
image = Image.effect_mandelbrot((320, 240), (-2, -1, 1, 1), 50).convert("RGB")

extractor = pipeline("image-feature-extraction", NAME)
record("features", np.array(extractor(image)))

batch = extractor.image_processor([image, image.rotate(90)], crop_size=112, return_tensors="pt")
model = AutoModelForImageClassification.from_pretrained(NAME, num_labels=3)
fill(model.classifier)
record_training(model, lambda model: model(**batch, labels=torch.tensor([0, 2])).loss, lr=1e-6)
record_saved(model, lambda model: model(**batch).logits)
