"""What is known of each run, kept in the home so that `status` and `retry` need no engine."""
