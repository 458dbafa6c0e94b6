import numpy as np
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

from tests.ecosystem.recording import LIBRARY, UNDER_LIGHTGRAD, fill, record

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer = AutoTokenizer.from_pretrained(NAME)
examples = [
    {**tokenizer(f"The {thing} was {word}."), "label": label}
    for thing in ("film", "food", "long walk home")
    for word, label in [("great", 1), ("awful", 0), ("a joy", 1), ("dull", 0)]
]


def train(folder, *, draws=False, resume=None):
    """Six steps, with a checkpoint in the middle of the second pass. Returns the trainer and its losses."""
    dropout = {} if draws else {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = AutoModelForSequenceClassification.from_pretrained(NAME, **dropout)
    fill(model.classifier)
    arguments = TrainingArguments(
        f"{LIBRARY}-{folder}",
        num_train_epochs=2,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        train_sampling_strategy="random" if draws else "sequential",
        warmup_steps=1,
        weight_decay=0.01,
        logging_steps=1,
        save_steps=4,
        use_cpu=True,
    )
    trainer = Trainer(model, arguments, train_dataset=examples, processing_class=tokenizer)
    trainer.train(resume_from_checkpoint=resume)
    return trainer, np.array([line["loss"] for line in trainer.state.log_history if "loss" in line])


trainer, losses = train("plain")
record("losses", losses, 1e-3)
record("evaluation", trainer.evaluate(examples)["eval_loss"], 1e-3)
record("predictions", trainer.predict(examples).predictions, 1e-3)

if UNDER_LIGHTGRAD:  # a resumed run also shuffles and drops out as the whole one did
    _, whole = train("whole", draws=True)
    _, resumed = train("resumed", draws=True, resume="lightgrad-whole/checkpoint-4")
    assert resumed.tolist() == whole.tolist()
record("resumed", train("again", resume=f"{LIBRARY}-plain/checkpoint-4")[1], 1e-3)
