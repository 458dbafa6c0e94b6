from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from tests.ecosystem.recording import record, record_saved, record_training

NAME = "google-t5/t5-small"
TEXTS = ["translate English to German: The house is small.", "translate English to French: Good morning!"]

model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
record("greedy", tokenizer.batch_decode(model.generate(**batch, max_new_tokens=10)))
record("beams", model.generate(**batch, max_new_tokens=10, num_beams=2))

labels = tokenizer(["Das Haus ist winzig.", "Salut !"], padding=True, return_tensors="pt").input_ids
record_training(model, lambda model: model(**batch, labels=labels).loss)
record_saved(model, lambda model: model(**batch, labels=labels).logits)
