# The build stage runs on the builder's own processor and cross-compiles, and the last stage runs
# nothing, so no emulation is needed. The image is Debian 12's Python and neonrpc, with no shell.
ARG BUILDER=docker.io/library/debian:12-slim

FROM --platform=$BUILDPLATFORM $BUILDER AS build
ARG TARGETARCH
WORKDIR /src
COPY scripts/image_system.sh scripts/
RUN scripts/image_system.sh $TARGETARCH

# Behind a proxy that inspects TLS, add --secret id=ca,src=BUNDLE.pem
COPY requirements/build.txt requirements/image.txt requirements/
COPY scripts/image_packages.sh scripts/cross_install.sh scripts/
RUN --mount=type=secret,id=ca scripts/image_packages.sh

COPY . .
RUN scripts/image_project.sh

FROM --platform=$TARGETPLATFORM scratch
COPY --from=build /image /
LABEL org.opencontainers.image.title=neonrpc org.opencontainers.image.licenses=Apache-2.0
# NumPy only holds arrays here, so its BLAS needs no threads.
ENV PATH=/usr/bin LANG=C.UTF-8 OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
EXPOSE 50051 9464
# The start period is for loading models, and the first success ends it.
HEALTHCHECK --interval=30s --timeout=10s --start-period=10m \
  CMD ["/usr/bin/python3", "-m", "neonrpc_server.container", "health"]
ENTRYPOINT ["/usr/bin/python3", "-m", "neonrpc_server.container"]
CMD ["serve"]
