"""The local Prefect and MLflow servers. Both listen on the loopback address only."""
