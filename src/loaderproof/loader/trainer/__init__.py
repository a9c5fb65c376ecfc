"""The loader's code that runs in the training process."""
