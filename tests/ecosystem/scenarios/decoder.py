from transformers import pipeline

from tests.ecosystem.recording import record, record_saved, record_training

generator = pipeline("text-generation", "distilbert/distilgpt2")
record("text", generator("The capital of France is", max_new_tokens=12, do_sample=False))

model, tokenizer = generator.model, generator.tokenizer
tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
batch = tokenizer(
    ["Once upon a time", "The quick brown fox jumps over the"], padding=True, return_tensors="pt"
)
record("greedy", model.generate(**batch, max_new_tokens=8, repetition_penalty=1.3))
record("beams", model.generate(**batch, max_new_tokens=6, num_beams=3, no_repeat_ngram_size=2))
record("static cache", model.generate(**batch, max_new_tokens=4, cache_implementation="static"))
record("sampled", model.generate(**batch, max_new_tokens=4, do_sample=True, top_k=5, top_p=1e-3))

labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
record_training(model, lambda model: model(**batch, labels=labels).loss, lr=1e-5)
record_saved(model, lambda model: model(**batch).logits[:, -1])
