# Traefik is set up by files, which put a guard in front of every router.
services:
  traefik:
    image: traefik:v3.2
    networks: [edge]
    ports: ["80:80", "443:443"]
    volumes:
      - ./traefik.yml:/etc/traefik/traefik.yml:ro
      - ./dynamic:/dynamic:ro
  photos:
    image: photos:1
    networks: [edge]
    labels:
      - traefik.enable=true
      - traefik.http.routers.photos.rule=Host(`photos.home.example`)
      - traefik.http.routers.photos.middlewares=family@file
      - traefik.http.routers.photos.tls.options=modern@file
      - traefik.http.services.photos.loadbalancer.server.port=2342
  unfinished:
    image: app:1
    labels:
      - traefik.http.routers.unfinished.rule=Host(`new.home.example`)
networks:
  edge: {external: true}
