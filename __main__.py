"""The entry point of `python -m attnflow`."""

from .pipelines.cli import main

main()
