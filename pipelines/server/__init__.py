"""What `attnflow serve` runs: HTTP in the command's process, and the model in replicas."""
