"""The home's Prefect server, for uvicorn. Every run waits for its start and for its end."""

import atexit
import gc


def create() -> object:
    gc.disable()  # importing makes a million objects, and next to no garbage
    from prefect.server.api.server import create_app

    app = create_app()
    gc.freeze()  # so no later collection goes through them, nor does the exit
    gc.enable()
    atexit.register(gc.freeze)
    return app
