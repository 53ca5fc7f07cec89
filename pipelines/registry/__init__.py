"""What a model must pass to be registered, and to become the champion."""
