"""Plain text, and the language tags that describe it. `model/` may import this package."""
