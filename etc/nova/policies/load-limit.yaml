# BEGIN clr policy
# A host takes no more instances once 80% of its CPUs or RAM are in use.
task_filters:
  - name: load-limit
    expression: host.load < 0.8
# END clr policy
