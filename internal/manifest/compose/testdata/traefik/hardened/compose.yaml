# Security headers, and an admin area for the office, in chains. The users are a secret.
services:
  app:
    image: app:1
    labels:
      traefik.enable: "true"
      traefik.http.routers.app.rule: Host(`example.com`)
      traefik.http.routers.app.entrypoints: web,websecure
      traefik.http.routers.app.middlewares: safe
      traefik.http.routers.admin.rule: Host(`example.com`) && PathPrefix(`/admin`)
      traefik.http.routers.admin.entrypoints: web,websecure
      traefik.http.routers.admin.middlewares: office-only
      traefik.http.middlewares.office-only.chain.middlewares: safe, office, login
      traefik.http.middlewares.office.ipwhitelist.sourcerange: 203.0.113.7, 10.1.2.3/8
      traefik.http.middlewares.login.basicauth.usersfile: /run/secrets/admins
      traefik.http.middlewares.safe.headers.SSLRedirect: "true"
      traefik.http.middlewares.safe.headers.SSLHost: example.com
      traefik.http.middlewares.safe.headers.STSSeconds: "31536000"
      traefik.http.middlewares.safe.headers.STSIncludeSubdomains: "true"
      traefik.http.middlewares.safe.headers.frameDeny: "true"
      traefik.http.middlewares.safe.headers.contentTypeNosniff: "true"
      traefik.http.middlewares.safe.headers.referrerPolicy: same-origin
      traefik.http.middlewares.safe.headers.customResponseHeaders.X-Powered-By: ""
      traefik.http.services.app.loadbalancer.server.port: "8000"
secrets:
  admins: {file: ./admins.htpasswd}
