FROM docker.io/library/golang:1.26-trixie

RUN --mount=source=node_modules/substrate-sandboxes/containers,target=/kit \
    --mount=from=docker.io/library/node:26.15.1-trixie-slim,target=/node \
    --mount=from=docker.io/cloudflare/sandbox:1.0.3,target=/shim \
    sh /kit/install.sh
EXPOSE 48611 48612
ENTRYPOINT ["/usr/local/lib/substrate/start"]
