"""attnflow's objects on a Prefect server: deployments, events and automations."""
