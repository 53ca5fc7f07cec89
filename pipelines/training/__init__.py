"""The two ends of the `train` stage, and the trajectory through which they talk."""
