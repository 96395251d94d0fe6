# One image for the scheduler, the workers and the client. From the checkout:
#   docker build --file deploy/Dockerfile --tag dpmk .
FROM python:3.13-slim

WORKDIR /src
COPY pyproject.toml README.md ./
COPY dpmk dpmk
# The dependencies' versions are pyproject.toml's to state.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[s3]"
COPY deploy/with-tls /usr/local/bin/

# Any user id may run the image, and Numba needs somewhere to keep compiled code.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 1000:1000
WORKDIR /data

# Nothing starts without the cluster's certificates, which are mounted here and never built in.
ENTRYPOINT ["with-tls", "/tls"]
CMD ["dpmk", "--help"]
