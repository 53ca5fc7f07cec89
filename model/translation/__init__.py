"""From a user's text to its translation: sentences, placeholders, checks and fallbacks."""
