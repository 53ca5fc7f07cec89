"""What Ray's workers do for the stages. It imports no Prefect, so that a worker starts soon."""
