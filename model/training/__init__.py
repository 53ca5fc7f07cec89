"""Training, alone or under `torch.distributed`. It takes batches and hooks, and no engine."""
