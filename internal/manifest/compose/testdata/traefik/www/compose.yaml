# One site drops www, and the other adds it.
services:
  shop:
    image: wordpress
    networks: [web]
    labels:
      - traefik.enable=true
      - traefik.http.routers.shop.rule=Host(`shop.example`) || Host(`www.shop.example`)
      - traefik.http.routers.shop.entrypoints=websecure
      - traefik.http.routers.shop.middlewares=no-www,gzip
      - traefik.http.middlewares.no-www.redirectregex.regex=^https?://www\.(.+)
      - traefik.http.middlewares.no-www.redirectregex.replacement=https://$${1}
      - traefik.http.middlewares.no-www.redirectregex.permanent=true
      - traefik.http.middlewares.gzip.compress=true
      - traefik.http.services.shop.loadbalancer.server.port=80
  news:
    image: nginx
    networks: [web]
    expose: ["80"]
    labels:
      - traefik.enable=true
      - traefik.http.routers.news.rule=Host(`www.news.example`)
      - traefik.http.routers.news.tls=true
      - traefik.http.routers.apex.rule=Host(`news.example`)
      - traefik.http.routers.apex.tls=true
      - traefik.http.routers.apex.service=noop@internal
      - traefik.http.routers.apex.middlewares=add-www
      - traefik.http.middlewares.add-www.redirectregex.regex=^https://news.example/(.*)
      - traefik.http.middlewares.add-www.redirectregex.replacement=https://www.news.example/$${1}
networks:
  web: {external: true}
