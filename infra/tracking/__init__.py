"""MLflow: the record of a run, and the model registry."""
