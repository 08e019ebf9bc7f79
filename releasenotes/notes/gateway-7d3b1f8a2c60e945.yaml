---
features:
  - |
    ``clr gateway`` lends a cloud's capacity to partners without showing its
    hosts, ``clr borrow`` uses it, and ``clr advertise`` prints a description
    vector. They need the ``gateway`` extra.
