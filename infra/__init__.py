"""The store, and the connections to Ray, MLflow and Prefect."""
