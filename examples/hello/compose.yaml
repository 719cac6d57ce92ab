# Two services from the program in this folder. `make demo` builds its image and
# deploys this file.
name: hello-demo

services:
  web:
    image: tug-hello:demo
    pull_policy: never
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
    image: tug-hello:demo
    pull_policy: never
    command: [counter, /data/count]
    volumes:
      - count:/data

volumes:
  count:
