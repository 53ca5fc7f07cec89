"""Finding the model that a name stands for, and keeping models in the store."""
