# Two services from the program in this folder. `make demo` compiles it and
# deploys this file; tugctl builds the images and sends them, with no registry.
name: hello-demo

services:
  web:
    build: .
    command: [web]
    environment:
      GREETING: ${GREETING:-Hello from Tug}
      COUNTER_URL: http://counter:8080
    depends_on:
      - counter
    x-tug:
      replicas: 2
      ingress: {host: hello.localhost, port: 8080}
      health: {path: /up, port: 8080}
      rollout: {strategy: rolling}

  counter:
    build: .
    command: [counter, /data/count]
    volumes:
      - count:/data

volumes:
  count:
