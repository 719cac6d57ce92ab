# Traefik v2: a router that redirects every host, and Host with several arguments.
services:
  traefik:
    image: traefik:v2.11
    command:
      - --providers.docker
      - --entrypoints.insecure.address=:80
      - --entrypoints.secure.address=:443
    ports: ["80:80", "443:443"]
    labels:
      - traefik.http.routers.everything.rule=hostregexp(`{host:.+}`)
      - traefik.http.routers.everything.entrypoints=insecure
      - traefik.http.routers.everything.middlewares=upgrade
      - traefik.http.middlewares.upgrade.redirectscheme.scheme=https
  site:
    image: nginx
    ports: ["8081:80"]
    labels:
      - traefik.http.routers.site.rule=Host(`example.com`, "Example.net")
      - traefik.http.routers.site.entrypoints=secure
      - traefik.http.routers.site.tls.certresolver=le
      - traefik.http.routers.site.tls.domains[0].main=example.com
      - traefik.http.routers.site.tls.domains[0].sans=*.example.com
