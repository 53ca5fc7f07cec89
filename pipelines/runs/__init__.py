"""A run: its record, its context, and how it is started, watched and cleaned up after."""
