# A redirect on the entrypoint, a guarded dashboard, and a database that Traefik must not see.
services:
  traefik:
    image: traefik:v3.1
    command:
      - --providers.docker=true
      - --providers.docker.exposedByDefault=false
      - --entryPoints.web.address=:80
      - --entryPoints.web.http.redirections.entryPoint.to=websecure
      - --entryPoints.websecure.address=:443
      - --certificatesresolvers.le.acme.tlschallenge=true
      - --certificatesresolvers.le.acme.storage=/acme/acme.json
    ports: ["80:80", "443:443"]
    volumes: [acme:/acme, /var/run/docker.sock:/var/run/docker.sock:ro]
    labels:
      - traefik.enable=true
      - traefik.http.routers.board.rule=Host(`traefik.example.com`) && (PathPrefix(`/api`) || PathPrefix(`/dashboard`))
      - traefik.http.routers.board.service=api@internal
      - traefik.http.routers.board.tls.certresolver=le
      - traefik.http.routers.board.middlewares=slow,staff
      - traefik.http.middlewares.slow.ratelimit.average=5
      - traefik.http.middlewares.staff.basicauth.users=admin:$$apr1$$k3Yq8ZpL$$.BkbpWOayP21xiU2x56pt0
  blog:
    image: ghost:5
    depends_on: [db, traefik]
    labels:
      - traefik.enable=true
      - traefik.http.routers.blog.rule=Host(`blog.example.com`)
      - traefik.http.routers.blog.entrypoints=websecure
      - traefik.http.routers.blog.tls.certresolver=le
      - traefik.http.services.blog.loadbalancer.server.port=2368
  adminer:
    image: adminer
    expose: [8080]
    labels:
      - traefik.enable=true
      - traefik.http.routers.adminer.rule=Host(`db.example.com`)
      - traefik.http.routers.adminer.tls.certresolver=le
      - traefik.http.routers.adminer.middlewares=staff@docker
  db:
    image: mysql:8
    labels: [traefik.enable=false]
volumes:
  acme:
