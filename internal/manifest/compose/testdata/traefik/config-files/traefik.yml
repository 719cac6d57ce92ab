entryPoints:
  web:
    address: ":80"
    http:
      redirections:
        entryPoint: {to: websecure, scheme: https}
  websecure:
    address: ":443"
    http:
      tls: {}
      middlewares: [home@file]
providers:
  docker: {exposedByDefault: false}
  file: {directory: /dynamic}
