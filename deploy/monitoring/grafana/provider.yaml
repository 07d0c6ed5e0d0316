apiVersion: 1
providers:
  - name: neonrpc
    type: file
    options:
      path: /etc/neonrpc
