"""The local Prefect and MLflow servers. Both listen on loopback, and answer only their owner."""
