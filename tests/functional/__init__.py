# This chooses eventlet or threads, so it comes before any test module.
import clr_scheduler.testing.embedded  # noqa: F401
