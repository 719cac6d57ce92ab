# A stack, with its labels under deploy.
services:
  chat:
    image: chat:3
    restart: always
    networks: [traefik-public]
    deploy:
      replicas: 3
      labels:
        - traefik.enable=true
        - traefik.swarm.network=traefik-public
        - traefik.constraint-label=traefik-public
        - traefik.http.routers.chat.rule=Host(`chat.example.com`)
        - traefik.http.routers.chat.entrypoints=https
        - traefik.http.routers.chat.tls.certresolver=le
        - traefik.http.routers.chat.middlewares=behind-tls@swarm
        - traefik.http.middlewares.behind-tls.headers.customrequestheaders.X-Forwarded-Proto=https
        - traefik.http.services.chat.loadbalancer.server.port=4000
        - traefik.http.services.chat.loadbalancer.sticky.cookie.name=chat_node
        - traefik.http.services.chat.loadbalancer.sticky.cookie.httpOnly=true
networks:
  traefik-public: {external: true}
