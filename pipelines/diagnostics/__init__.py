"""What attnflow doctor checks and times."""
