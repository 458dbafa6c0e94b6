from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.ecosystem.recording import fill, record, record_saved, record_training

NAME = "distilbert/distilgpt2"

batch = AutoTokenizer.from_pretrained(NAME)("A low rank is often enough.", return_tensors="pt")
config = LoraConfig(task_type="CAUSAL_LM", r=4, target_modules=["c_attn"], fan_in_fan_out=True)
model = fill(get_peft_model(AutoModelForCausalLM.from_pretrained(NAME), config))
record("trainable", model.get_nb_trainable_parameters())
record_training(model, lambda model: model(**batch, labels=batch.input_ids).loss, lr=1e-3)
record_saved(
    model,
    lambda model: model(**batch).logits,
    lambda folder: PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(NAME), folder),
)
record("generated", model.generate(**batch, max_new_tokens=5))
record("merged", model.merge_and_unload()(**batch).logits, 1e-3)
