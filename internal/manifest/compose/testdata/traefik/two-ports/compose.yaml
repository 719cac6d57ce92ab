# One container with two services, one of them gRPC. Another is served over HTTP and HTTPS alike, with a twin.
services:
  store:
    image: store:1
    labels:
      - traefik.enable=true
      - traefik.http.routers.rpc.rule=Host(`rpc.example.com`)
      - traefik.http.routers.rpc.entrypoints=websecure
      - traefik.http.routers.rpc.service=rpc
      - traefik.http.services.rpc.loadbalancer.server.port=50051
      - traefik.http.services.rpc.loadbalancer.server.scheme=h2c
      - traefik.http.routers.console.rule=Host(`console.example.com`)
      - traefik.http.routers.console.entrypoints=websecure
      - traefik.http.routers.console.service=console
      - traefik.http.services.console.loadbalancer.server.port=9001
  mirror-a: &mirror
    image: nginx
    labels:
      - traefik.enable=true
      - traefik.http.routers.mirror.rule=Host(`mirror.example.com`)
      - traefik.http.routers.mirror.entrypoints=web
      - traefik.http.routers.mirror-tls.rule=Host(`mirror.example.com`)
      - traefik.http.routers.mirror-tls.entrypoints=websecure
      - traefik.http.routers.mirror-tls.tls=true
      - traefik.http.services.mirror.loadbalancer.server.port=80
  mirror-b: *mirror
