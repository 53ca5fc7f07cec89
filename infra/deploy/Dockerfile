# One image for every role: a Ray node, the flow, and the MLflow and Prefect servers.
# From the repository's root:  docker build -f infra/deploy/Dockerfile -t attnflow .
#
# PyTorch's Linux wheels bring their own CUDA libraries, so the host needs only NVIDIA's driver.
FROM python:3.11-slim-bookworm

# KubeRay's health probes call wget, and the fast paths need a compiler. Without the two
# InfiniBand libraries, NCCL would quietly use TCP between nodes.
# Debian withdraws old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget libibverbs1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/*

# ray[default] adds the job server that KubeRay submits to. constraints.txt holds the versions.
# hadolint ignore=DL3013
RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir --constraint /source/constraints.txt \
    "/source[cluster,ctranslate2,huggingface,int4,serve]" "ray[default]"

ENV DO_NOT_TRACK=true \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=off \
    RAY_ENABLE_UV_RUN_RUNTIME_ENV=0 \
    RAY_AUTH_MODE=token \
    RAY_worker_niceness=0

# GKE mounts NVIDIA's driver here, and leaves it to the image to look for it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=/usr/local/nvidia/bin:$PATH

# Ray's head asks three clouds' metadata services where it is, unless it finds this file at home.
RUN useradd --create-home --uid 1000 attnflow \
    && echo '{}' > /home/attnflow/ray_bootstrap_config.yaml \
    && install --directory --owner attnflow /srv/runs
USER 1000
WORKDIR /srv/runs
CMD ["attnflow", "--help"]
