"""Making, listing and removing schedules."""
