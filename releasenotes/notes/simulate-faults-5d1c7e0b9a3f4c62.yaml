features:
  - |
    ``clr simulate`` reports refused launches, moves and group members, failed
    builds, and the vCPUs a core on the busiest hosts. The options
    ``--cpu-ratio``, ``--vcpus-per-core``, ``--faulty-hosts``, ``--moves``,
    ``--resizes`` and ``--growth`` set the scene, and ``--attacker none`` leaves
    out the attacks. The attackers ``abort`` and ``sybil-abort`` fail builds on
    purpose, to steer themselves and the victim.
