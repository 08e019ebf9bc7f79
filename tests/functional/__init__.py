import gc

# This chooses eventlet or threads, so it comes before any test module.
import clr_scheduler.testing.embedded  # noqa: F401

# By default the collector takes a seventh of these tests' time.
gc.set_threshold(50_000)
