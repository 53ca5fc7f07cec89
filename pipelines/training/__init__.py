"""The two ends of the `train` stage, and the checkpoint folder through which they talk."""
