services:
  base:
    image: app:1
    environment: {INHERITED: "1"}
    healthcheck: {test: /app probe http://127.0.0.1/healthz, disable: true}
