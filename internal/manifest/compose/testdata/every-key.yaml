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
      memlock: {soft: 1024, hard: -1}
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
  host:
    build: .
    platform: linux/arm64
    runtime: runc
    container_name: shop-host
    domainname: shop.example
    group_add: [mail, 44]
    stdin_open: true
    tty: true
    scale: 1
    label_file: labels.txt
    labels: {tier: own}
    annotations: {com.example.note: a}
    post_start:
      - {command: warm --all, user: root, privileged: true, working_dir: /app, environment: [A=1, FROM_SHELL, NOWHERE]}
    pre_stop:
      - command: [drain]
    dns: [10.0.0.9, 10.0.0.1]
    dns_opt: ["ndots:1"]
    dns_search: example.com
    mac_address: 02:AA:00:00:00:01
    links: ["db:database"]
    external_links: ["legacy_db:old"]
    networks:
      default:
      lan: {gw_priority: 5}
      back:
        priority: 10
        aliases: [b, a]
        ipv4_address: 172.28.0.9
        ipv6_address: fd00:28::0009
        link_local_ips: [169.254.0.9]
        interface_name: eth7
        driver_opts: {a: 1}
    volumes:
      - /anonymous
      - ./missing:/missing
      - {type: bind, source: /mnt, target: /mnt, bind: {recursive: disabled}}
    configs:
      - motd
      - {source: motd, target: /etc/motd, uid: "101", gid: "102", mode: 0440}
    secrets: [token]
    storage_opt: {size: 1G}
    privileged: true
    security_opt: ["no-new-privileges:true", seccomp=unconfined]
    sysctls: {net.core.somaxconn: 1024}
    userns_mode: host
    uts: host
    ipc: shareable
    cgroup: private
    cgroup_parent: shop.slice
    devices: ["/dev/fuse", {source: /dev/sda, target: /dev/xvda, permissions: r}, nvidia.com/gpu=all]
    device_cgroup_rules: ["c 1:3 mr"]
    gpus: [{driver: nvidia, device_ids: ["0"], options: {a: b}}]
    mem_limit: 1g
    memswap_limit: 2g
    mem_swappiness: 0
    oom_kill_disable: true
    oom_score_adj: -500
    cpu_shares: 512
    cpu_period: 100000
    cpu_quota: 50000
    cpu_rt_period: 1000
    cpu_rt_runtime: 400
    cpuset: 0-1
    blkio_config:
      weight: 300
      weight_device: [{path: /dev/sda, weight: 400}]
      device_read_bps: [{path: /dev/sda, rate: 12mb}]
      device_write_bps: [{path: /dev/sda, rate: 1k}]
      device_read_iops: [{path: /dev/sda, rate: 120}]
      device_write_iops: [{path: /dev/sda, rate: 30}]
  sidecar:
    image: sidecar
    network_mode: service:host
    pid: service:host
    volumes_from: ["db:ro", "container:legacy"]
  stack:
    image: stack
    networks: [proxy, swarm]
    deploy:
      mode: replicated
      replicas: 2
      endpoint_mode: dnsrr
      placement:
        constraints: [node.labels.zone == a, node.hostname != app9]
        max_replicas_per_node: 1
      resources:
        limits: {cpus: "0.5", memory: 64M, pids: 100}
        reservations:
          memory: 32M
          devices: [{count: all, capabilities: [gpu]}]
      restart_policy: {condition: on-failure, max_attempts: 2}
      update_config: {order: start-first, parallelism: 2, failure_action: pause}
  debug:
    profiles: [debug]
    build: .

  worker:
    image: worker
    user: app
    pre_start:
      - {command: migrate, per_replica: true}
jobs:
  nightly:
    image: app
    triggers:
      manual: false
      schedule:
        - {cron: 30 2 * * *, timezone: Europe/Paris, concurrency: queue, missed_fires: skip}
    x-tug: {timeout: 1h, backup: false, placement: {nodes: app1}}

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
  token: {environment: FROM_SHELL}

configs:
  motd: {content: hello}

networks:
  default:
  back:
    driver: bridge
    driver_opts: {com.docker.network.bridge.enable_icc: "true"}
    internal: true
    enable_ipv4: true
    enable_ipv6: true
    labels: {kind: back}
    ipam:
      driver: default
      config:
        - {subnet: 172.28.0.0/16, ip_range: 172.28.5.0/24, gateway: 172.28.0.254, aux_addresses: {nas: 172.28.0.5}}
        - subnet: fd00:28::/64
  lan:
    driver: macvlan
    driver_opts: {parent: eth0}
    ipam: {driver: dhcp, options: {a: b}}
  proxy: {external: true}
  swarm: {driver: overlay, attachable: true, name: shop-net}
  unused:
