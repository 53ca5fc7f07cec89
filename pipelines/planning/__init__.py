"""What a run of a recipe would need: its memory, its time and its room in the store."""
