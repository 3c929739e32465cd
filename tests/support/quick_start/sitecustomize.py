"""A third of a short program's life goes to the collector's walks over what torch has imported."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)  # It is the first to be registered, and so the last to run.
