"""Ray: the connection, passes over data, and groups of training workers."""
