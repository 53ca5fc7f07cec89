"""What people read of runs: pages, plots, and what MLflow shows."""
