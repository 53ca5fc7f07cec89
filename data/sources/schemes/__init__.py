"""One module for each place that text comes from. Each is imported when it is first needed."""
