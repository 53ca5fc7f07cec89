"""What Prefect cannot do: give a run a process that may take its time to save, and tidy up."""
