# docs/federation/gateway.md describes each key. Paths start from this file's folder.
listen: 0.0.0.0:8470

children:
  lab:
    cloud: lab-admin
    flavors: [m1.small, m1.medium]
    images: {debian: debian-12}
  partner:
    url: https://gateway.partner.example:8470
    certificate: partner.crt

peers:
  university:
    certificate: university.crt
    clearance: {level: internal}
    limits: {share: 25%, tasks: 20}
    clouds:
      lab:
        projects: [lab-university-1, lab-university-2]
        omit_hosts: [jasper]
    gateways: [partner]
    show_address: true
    omit_fields: [free_disk_gb]
    omit_labels: [image]
    add_labels: {tier: preferred, department: research}
