# Traefik runs elsewhere. One router redirects, and the other serves.
services:
  wiki:
    image: wiki:2
    networks: [proxy, inside]
    labels:
      traefik.enable: true
      traefik.docker.network: proxy
      traefik.http.middlewares.wiki-https.redirectScheme.scheme: https
      traefik.http.middlewares.wiki-auth.basicAuth.users: ${WIKI_USERS}
      traefik.http.middlewares.wiki-auth.basicAuth.realm: Team wiki
      traefik.http.middlewares.wiki-auth.basicAuth.removeHeader: true
      traefik.http.routers.wiki.entryPoints: http
      traefik.http.routers.wiki.rule: Host(`wiki.${DOMAIN}`)
      traefik.http.routers.wiki.middlewares: wiki-https
      traefik.http.routers.wiki-secure.entryPoints: https
      traefik.http.routers.wiki-secure.rule: Host(`wiki.${DOMAIN}`)
      traefik.http.routers.wiki-secure.tls: true
      traefik.http.routers.wiki-secure.middlewares: wiki-auth
      traefik.http.routers.wiki-secure.service: wiki
      traefik.http.services.wiki.loadBalancer.server.port: 3000
  db:
    image: postgres:17
    networks: [inside]
networks:
  proxy: {external: true}
  inside:
