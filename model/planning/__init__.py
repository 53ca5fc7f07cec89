"""The one arithmetic of a training's memory and time. It needs a model's shapes, and no weights."""
