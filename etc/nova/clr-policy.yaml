# BEGIN clr policy
# The policy of SecurityLabelFilter. Copy it to the folder of nova.conf.
# Edits take effect without a restart. Keep the first and the last line: they
# let the scheduler tell a file that is cut off from a whole one.

# Lowest first. These are the defaults.
levels: [public, internal, confidential, secret]

# By ID, with entries like a project's.
domains:

# By ID. A project that is not listed takes the entry of its nearest listed
# parent, or else its domain's. With neither, it has the lowest label, no tier,
# no clearance for more, and is not trusted.
projects:
#  0f3c2b6a9d7e4c1f8a5b3d2e1c0f9a8b:
#    label: {level: internal, compartments: [research], tier: preferred}
#    clearance: {level: secret, compartments: [research, hr]}
#    trusted: true
#    dedicated: false

# The folder "policies" has some to start from.
task_filters:
# END clr policy
