"""Training a language model on text: the data, the steps, the checkpoints and the folder of a run."""
