# From the repository's root: docker build -f clusters/kuberay/Dockerfile -t capsbench .
FROM python:3.12-slim

# KubeRay's health checks need wget, and Triton needs gcc.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY capsbench /src/capsbench
COPY studies /src/studies
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src

# GKE mounts the node's driver here, and leaves it to the image to look for it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin

RUN useradd --create-home --uid 1000 capsbench
USER 1000
WORKDIR /home/capsbench

# KubeRay starts Ray itself. Without this file, Ray contacts cloud metadata addresses, even with
# usage statistics turned off.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV HOME=/home/capsbench \
    NUMBA_CACHE_DIR=/home/capsbench/.cache/numba \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
