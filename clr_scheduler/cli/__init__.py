"""The ``clr`` command, one module for each verb."""
