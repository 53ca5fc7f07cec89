"""Deployment files, and a small cluster on one machine that does what they describe."""
