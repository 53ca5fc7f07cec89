"""What is compared: each module measures rows of docs/performance.md."""
