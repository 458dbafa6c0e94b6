import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from tests.ecosystem.recording import fill, record, record_saved, record_training

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A small library.", "It runs other people's programs, and gives the same numbers."]

record("features", np.array(pipeline("feature-extraction", NAME)(TEXTS[1])))

tokenizer = AutoTokenizer.from_pretrained(NAME)
batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=3)
fill(model.classifier)
record("logits", model(**batch).logits)
answers = pipeline("text-classification", model, tokenizer=tokenizer)(TEXTS, batch_size=2)
record("labels", [answer["label"] for answer in answers])
record("scores", np.array([answer["score"] for answer in answers]))

record_training(model, lambda model: model(**batch, labels=torch.tensor([0, 2])).loss)
record_saved(model, lambda model: model(**batch).logits)
