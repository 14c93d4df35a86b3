# docker build -t clearpane:cpu .
# docker build -t clearpane:cuda --target cuda .
# For a Jetson, set BASE_IMAGE and ONNXRUNTIME: see docs/deployment.md.
ARG BASE_IMAGE=python:3.14-slim-trixie

FROM ${BASE_IMAGE} AS base
# NVIDIA's Ubuntu images have no Python, or one without the venv module.
RUN python3 -c "import ensurepip" || \
    (apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-venv && \
     rm -rf /var/lib/apt/lists/*)
ENV PATH=/opt/clearpane/venv/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/clearpane/kernels \
    CLEARPANE_MODEL=/opt/clearpane/model \
    CLEARPANE_HOST=0.0.0.0 \
    CLEARPANE_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=120s \
    CMD ["python", "-S", "/opt/clearpane/healthcheck.py"]
ENTRYPOINT ["clearpane"]
CMD ["serve"]

FROM base AS cuda
# The extras install CUDA and cuDNN, so the host needs only its driver.
ARG ONNXRUNTIME="onnxruntime-gpu[cuda,cudnn]==1.32.*"
ARG MODEL=default
RUN --mount=type=bind,target=/source --mount=type=cache,target=/root/.cache \
    sh /source/deploy/docker/install.sh /opt/clearpane "$ONNXRUNTIME" "$MODEL"
# A Jetson's GPU device nodes belong to the group video.
RUN groupadd --gid 10001 clearpane && \
    useradd --uid 10001 --gid 10001 --groups video --no-create-home --shell /usr/sbin/nologin clearpane
ENV CLEARPANE_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# No GID: with one, the container runtime drops the supplementary groups.
USER 10001

FROM base AS cpu
ARG ONNXRUNTIME="onnxruntime==1.32.*"
ARG MODEL=default
RUN --mount=type=bind,target=/source --mount=type=cache,target=/root/.cache \
    sh /source/deploy/docker/install.sh /opt/clearpane "$ONNXRUNTIME" "$MODEL"
USER 10001:10001
