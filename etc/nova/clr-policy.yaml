# The policy of SecurityLabelFilter. Copy it to the folder of nova.conf.
# Edits take effect without a restart.

# Lowest first. These are the defaults.
levels: [public, internal, confidential, secret]

# By ID. A project that is not listed has the lowest label, no tier, no
# clearance for more, and is not trusted.
projects:
#  0f3c2b6a9d7e4c1f8a5b3d2e1c0f9a8b:
#    label: {level: internal, compartments: [research], tier: preferred}
#    clearance: {level: secret, compartments: [research, hr]}
#    trusted: true

# The folder "policies" has some to start from.
task_filters:
