# BEGIN clr policy
# Untrusted projects together get less than a tenth of each host. List your
# trusted projects in place of this example.
projects:
  0f3c2b6a9d7e4c1f8a5b3d2e1c0f9a8b:
    trusted: true

task_filters:
  - name: cap-untrusted
    expression: task.trusted || host.untrusted_share < 0.1
# END clr policy
