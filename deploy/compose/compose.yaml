# A cluster on one host: MinIO, a scheduler, a gateway and two nodes.
#   ./make-secrets.sh && docker compose build && docker compose up --wait
name: snapyard

x-snapyard: &snapyard
  image: snapyard:local
  pull_policy: never
  restart: unless-stopped

x-cluster: &cluster
  SNAPYARD_CLUSTER_SECRET: ${SNAPYARD_CLUSTER_SECRET:?run make-secrets.sh}

x-member: &member
  <<: *cluster
  SNAPYARD_SCHEDULERS: http://scheduler:9090

x-ready: &ready
  test:
    - CMD
    - node
    - -e
    - fetch('http://127.0.0.1:' + process.env.SNAPYARD_LISTEN.split(':')[1] + '/health').then((reply) => process.exit(+!reply.ok))
  interval: 10s
  timeout: 10s
  start_period: 2m

x-unprivileged: &unprivileged
  <<: *snapyard
  user: '65534:65534'
  read_only: true
  cap_drop: [ALL]
  security_opt: ['no-new-privileges:true']
  healthcheck: *ready

x-node: &node
  <<: *snapyard
  command: [serve]
  # For FUSE, KVM, network namespaces and their sysctls.
  privileged: true
  # A node that stops pauses, commits and releases every sandbox.
  stop_grace_period: 15m
  ulimits: { nofile: 524288, core: 0 }
  healthcheck: *ready
  depends_on:
    minio: { condition: service_healthy }
    scheduler: { condition: service_healthy }

x-node-environment: &node-environment
  <<: *member
  SNAPYARD_LISTEN: 0.0.0.0:8000
  SNAPYARD_REPO: s3://snapshots/repository
  SNAPYARD_S3_ENDPOINT: http://minio:9000
  SNAPYARD_S3_REGION: us-east-1
  AWS_ACCESS_KEY_ID: snapyard
  AWS_SECRET_ACCESS_KEY: &minio-password ${MINIO_ROOT_PASSWORD:?run make-secrets.sh}
  # Each node would otherwise promise the whole host's memory.
  SNAPYARD_MAX_MEMORY: ${NODE_MEMORY:-4G}
  SNAPYARD_DRAIN_TIMEOUT: 10m
  SNAPYARD_P2P: 'on'
  SNAPYARD_P2P_SECRET: ${SNAPYARD_P2P_SECRET:?run make-secrets.sh}

services:
  minio:
    image: ${MINIO_IMAGE:-minio/minio:RELEASE.2025-04-22T22-12-26Z}
    # On a single drive, a folder is a bucket.
    entrypoint: [sh, -c, mkdir -p /data/snapshots && exec minio server /data]
    restart: unless-stopped
    environment:
      MINIO_ROOT_USER: snapyard
      MINIO_ROOT_PASSWORD: *minio-password
      MINIO_BROWSER: 'off'
      MINIO_UPDATE: 'off'
    volumes: ['minio:/data']
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 5s
      start_period: 1m

  scheduler:
    <<: *unprivileged
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    command: [scheduler]
    environment:
      <<: *cluster
      SNAPYARD_LISTEN: 0.0.0.0:9090

  gateway:
    <<: *unprivileged
    command: [gateway]
    environment:
      <<: *member
      SNAPYARD_LISTEN: 0.0.0.0:8080
      SNAPYARD_API_KEY: ${SNAPYARD_API_KEY:?run make-secrets.sh}
      # For docker compose exec gateway snapyard ...
      SNAPYARD_SERVER: http://127.0.0.1:8080
    ports: ['${GATEWAY_ADDRESS:-127.0.0.1:8080}:8080']
    depends_on:
      scheduler: { condition: service_healthy }

  node-1:
    <<: *node
    environment:
      <<: *node-environment
      SNAPYARD_NODE_ID: node-1
      SNAPYARD_ADVERTISE: http://node-1:8000
      SNAPYARD_PRUNE_INTERVAL: 1d
    volumes: ['node-1:/var/lib/snapyard']

  node-2:
    <<: *node
    environment:
      <<: *node-environment
      SNAPYARD_NODE_ID: node-2
      SNAPYARD_ADVERTISE: http://node-2:8000
    volumes: ['node-2:/var/lib/snapyard']

volumes:
  minio:
  node-1:
  node-2:
