# Plain HTTP on a laptop, with every default.
services:
  reverse-proxy:
    image: traefik:v3.3
    command: --api.insecure=true --providers.docker
    ports: ["80:80", "8080:8080"]
    volumes: [/var/run/docker.sock:/var/run/docker.sock]
  hello:
    image: traefik/whoami
    labels:
      - "traefik.http.routers.hello.rule=Host(`hello.docker.localhost`)"
