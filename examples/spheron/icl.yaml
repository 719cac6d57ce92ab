# A web server, in Spheron's ICL. `tugctl deploy` in this folder serves it at
# http://web.spheron.localhost, and on port 8080 of its node.
version: "1.0"

services:
  web:
    image: nginx:1.27
    pull_policy: IfNotPresent
    expose:
      - port: 80
        to:
          - global: true
      - port_range: 80
        port_range_as: 8080
        to:
          - global: true

profiles:
  name: web
  duration: 1h
  mode: provider
  compute:
    web:
      resources:
        cpu: {units: 0.25}
        memory: {size: 128Mi}
        storage: {size: 1Gi}
  placement:
    nearby:
      attributes:
        region: eu-west;eu-central
      pricing:
        web: {token: uSPON, amount: 1}

deployment:
  web:
    nearby: {profile: web, count: 1}
