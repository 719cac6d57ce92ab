# A front end and its API on one host, with Traefik set up by its environment.
services:
  gateway:
    image: docker.io/library/traefik:3
    environment:
      TRAEFIK_PROVIDERS_DOCKER: "true"
      TRAEFIK_ENTRYPOINTS_PUBLIC_ADDRESS: :8000
      TRAEFIK_ENTRYPOINTS_METRICS_ADDRESS: :8082
    ports: ["80:8000", "127.0.0.1:8082:8082"]
  front:
    image: front:1
    labels:
      - traefik.http.routers.front.rule=Host(`app.example.com`)
      - traefik.http.services.front.loadbalancer.server.port=3000
  api:
    image: api:1
    labels:
      - traefik.http.routers.api.rule=Host(`app.example.com`) && (PathPrefix(`/api/`) || PathPrefix(`/docs`))
      - traefik.http.routers.api.middlewares=api-strip,uploads
      - traefik.http.middlewares.api-strip.stripprefix.prefixes=/api
      - traefik.http.middlewares.uploads.buffering.maxRequestBodyBytes=20000000
      - traefik.http.services.api.loadbalancer.server.port=8000
