---
fixes:
  - |
    With several cells, ``clr-nova-scheduler`` could give an instance fewer
    alternates than its cell had.
