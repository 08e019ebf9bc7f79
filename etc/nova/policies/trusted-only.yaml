# BEGIN clr policy
# Only trusted projects may launch. List yours in place of this example.
projects:
  0f3c2b6a9d7e4c1f8a5b3d2e1c0f9a8b:
    trusted: true

task_filters:
  - name: trusted-only
    expression: task.trusted
# END clr policy
