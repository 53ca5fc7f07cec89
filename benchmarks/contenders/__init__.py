"""Who is compared: each module is a program that runs one trial and leaves its result."""
