---
features:
  - |
    ``clr share`` computes on a secret that no single worker holds, and deploys
    such workers on different hosts. It needs the ``share`` extra, and with one
    worker ``homomorphic`` too.
