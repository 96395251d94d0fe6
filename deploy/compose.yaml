# A TLS cluster on one Docker host. No port is published. From the checkout:
#   deploy/make-certificates ~/dpmk-tls
#   export DPMK_TLS=~/dpmk-tls DPMK_DATA=/path/to/stores DPMK_USER="$(id -u):$(id -g)"
#   docker compose --file deploy/compose.yaml up --build --detach
#   docker compose --file deploy/compose.yaml run --rm client dpmk gram --store features.zarr
name: dpmk

x-member: &member
  image: dpmk
  pull_policy: never
  init: true
  # The owner of the certificates and the stores: Compose cannot change a mounted file's owner.
  user: ${DPMK_USER:?set DPMK_USER to your uid:gid}
  volumes:
    - type: bind
      source: ${DPMK_TLS:?set DPMK_TLS to the folder of certificates}
      target: /tls
      read_only: true
    - type: bind
      source: ${DPMK_DATA:?set DPMK_DATA to the folder of stores}
      target: /data
  environment:
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786

services:
  scheduler:
    <<: *member
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [dask, scheduler, --protocol, tls, --port, "8786"]

  worker:
    <<: *member
    command: [dask, worker, --nthreads, "2", --memory-limit, 4GiB]
    depends_on: [scheduler]
    restart: on-failure
    deploy:
      replicas: 2
      resources:
        limits:
          memory: 4G

  client:
    <<: *member
    profiles: [client]
    depends_on: [scheduler, worker]
