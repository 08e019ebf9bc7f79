---
features:
  - |
    ``clr plan`` gives exact odds of co-location and finds settings for a
    tolerated risk. ``clr simulate`` compares policies on a workload. They need
    the ``analysis`` extra.
  - |
    ``clr doctor``, ``explain``, ``label``, ``audit``, ``enforce`` and
    ``snapshot`` inspect and mend a live cloud. They need the ``operator`` extra.
