# One image for nodes, gateways, schedulers and prune. From the root of a checkout:
#   docker build -f deploy/Dockerfile -t snapyard .

# Debian or Ubuntu, with Node 20.19 or later and npm.
ARG BASE=node:24-bookworm-slim

FROM ${BASE} AS build
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends build-essential ca-certificates python3
COPY . /source
RUN bash /source/deploy/build-release.sh /source /opt/snapyard

FROM ${BASE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bzip2 ca-certificates nftables qemu-system-x86 tini xz-utils zstd \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/snapyard /opt/snapyard
RUN ln -s /opt/snapyard/dist/snapyard.js /usr/local/bin/snapyard
ENV SNAPYARD_HOME=/var/lib/snapyard
EXPOSE 8000 8080 9090
# tini reaps orphans, and passes SIGTERM to the daemon alone, which needs its VMMs alive to pause them.
ENTRYPOINT ["tini", "--", "snapyard"]
CMD ["serve", "--listen", "0.0.0.0:8000"]
