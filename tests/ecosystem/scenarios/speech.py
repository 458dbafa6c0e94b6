import numpy as np
from transformers import pipeline

from tests.ecosystem.recording import record, record_saved, record_training

RATE = 16_000
seconds = np.arange(2 * RATE, dtype=np.float32) / RATE
sound = np.sin(2 * np.pi * (200 + 300 * seconds) * seconds) * np.sin(2 * np.pi * 3 * seconds) ** 2

recogniser = pipeline("automatic-speech-recognition", "openai/whisper-tiny")
record("text", recogniser(sound, generate_kwargs={"max_new_tokens": 6, "language": "en", "num_beams": 1}))

model = recogniser.model
batch = recogniser.feature_extractor(sound, sampling_rate=RATE, return_tensors="pt")
record("spectrogram", batch.input_features)
labels = recogniser.tokenizer("A rising tone.", return_tensors="pt").input_ids
record_training(model, lambda model: model(**batch, labels=labels).loss, steps=2, lr=1e-5)
record_saved(model, lambda model: model(**batch, labels=labels).logits)
