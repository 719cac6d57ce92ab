# A wiki and its database, in Akash's SDL. `tugctl deploy` in this folder serves it at
# http://wiki.akash.localhost. Change the password first.
version: "2.0"

services:
  wiki:
    image: ghcr.io/requarks/wiki:2
    env:
      - DB_TYPE=postgres
      - DB_HOST=db
      - DB_PORT=5432
      - DB_NAME=postgres
      - DB_USER=postgres
      - DB_PASS=change-me
    dependencies:
      - service: db
    expose:
      - port: 3000
        as: 80
        accept: [wiki.example.com]
        http_options:
          max_body_size: 10485760
        to:
          - global: true
  db:
    image: postgres:17
    env:
      - POSTGRES_PASSWORD=change-me
      - PGDATA=/var/lib/postgresql/data/pgdata
    expose:
      - port: 5432
        to:
          - service: wiki
    params:
      storage:
        data:
          mount: /var/lib/postgresql/data

profiles:
  compute:
    wiki:
      resources:
        cpu: {units: 0.5}
        memory: {size: 512Mi}
        storage: {size: 1Gi}
    db:
      resources:
        cpu: {units: 250m}
        memory: {size: 256Mi}
        storage:
          - size: 512Mi
          - name: data
            size: 5Gi
            attributes: {persistent: true, class: beta2}
  placement:
    anywhere:
      pricing:
        wiki: {denom: uact, amount: 1000}
        db: {denom: uact, amount: 1000}

deployment:
  wiki:
    anywhere: {profile: wiki, count: 1}
  db:
    anywhere: {profile: db, count: 1}
