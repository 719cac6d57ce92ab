# Sets every key that is honoured.
name: shop
x-base: &base
  restart: on-failure:3
  logging:
    driver: json-file
    options: {max-size: 1m, max-file: 3}
x-tug:
  network: published
  rollback: manual

services:
  web:
    <<: *base
    image: registry.example.com:5000/shop/web:1.2
    pull_policy: always
    command: serve --name "Café 東京" $$HOME
    entrypoint: []
    env_file:
      - {path: missing.env, required: false, format: raw}
    environment:
      GREETING: grüß dich
      PORT: 80
      x-key: kept
      FROM_SHELL:
      NOWHERE:
      SCRIPT: |
        one
        two
    ports:
      - 8000-8002:80-82
      - "[::1]:53:53/udp"
      - 9000-9010:9000
      - 7000
      - {target: 443, published: 8443, host_ip: "", protocol: tcp, mode: host}
    expose: [5432, 6000-6005/UDP]
    volumes:
      - uploads:/uploads/:nocopy
      - /etc/ssl/:/ssl:ro,z,rslave
      - {type: bind, source: /srv, target: /srv, read_only: true}
      - {type: bind, source: /opt, target: /opt, bind: {create_host_path: false, propagation: shared, selinux: Z}}
      - {type: tmpfs, target: /cache, tmpfs: {size: 1m, mode: 0o1777}}
      - {type: volume, source: legacy, target: /legacy, volume: {subpath: web, nocopy: true}}
    tmpfs: ["/run:size=1m", /tmp]
    healthcheck:
      test: curl -f localhost
      interval: 5s
      timeout: 1500ms
      retries: 3
      start_period: 1m
      start_interval: 1s
    labels: [team=shop]
    depends_on:
      migrate: {condition: service_completed_successfully}
      db: {condition: service_healthy, restart: true, required: false}
      debug: {condition: service_started, required: false}
    extra_hosts: ["mail=[fd00::1]", "host.docker.internal:host-gateway"]
    user: 1000:1000
    working_dir: /app
    hostname: web.local
    init: false
    read_only: true
    shm_size: 128m
    mem_limit: 1g
    mem_reservation: 512m
    cpus: 0.1
    pids_limit: -1
    cap_add: [sys_time, CAP_NET_ADMIN]
    cap_drop: [ALL]
    ulimits:
      nproc: 100
      nofile: {soft: 1024, hard: -1}
    stop_grace_period: 1m30s
    stop_signal: SIGINT
    networks: [default]
    x-tug:
      replicas: ${REPLICAS:-3}
      placement:
        nodes: [app2, app1]
  db:
    image: postgres
    pull_policy: never
    restart: unless-stopped
    volumes: [data:/data, named:/named]
    x-tug:
      global: "true"
      placement: {labels: [zone=a, ssd]}
  migrate:
    extends: {service: db}
    restart: "no"
    healthcheck: {disable: true}
    volumes: !reset []
    x-tug: !reset null
  debug:
    profiles: [debug]
    build: .

volumes:
  uploads:
    driver: local
    driver_opts: {o: bind, type: none, device: /mnt/uploads}
    labels: {kind: files}
    x-tug: {shared: true, persistent: true, type: local, placement: {nodes: app1}}
  data:
  named: {name: shop_named}
  legacy: {external: true}
  unused:

secrets:
  unused: {file: ./missing.pem}

networks:
  default:
