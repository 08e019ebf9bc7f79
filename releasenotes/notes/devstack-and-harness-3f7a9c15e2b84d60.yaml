---
features:
  - |
    There is a DevStack plugin, a harness that checks any live cloud
    (``tox -e harness``), and a local cloud with QEMU guests
    (``tox -e cloud``).
