# This chooses eventlet or threads, so it comes before any test module.
import clr_scheduler.cloud.embedded  # noqa: F401
