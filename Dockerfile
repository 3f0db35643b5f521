# The CuPy and cuML wheels bring their own CUDA libraries, so the smallest CUDA image is enough.
FROM nvidia/cuda:12.9.1-base-ubuntu24.04

# Ubuntu withdraws old patch versions, so only the series is pinned.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends "python3.12-venv=3.12.*" \
    && rm -rf /var/lib/apt/lists/* \
    && python3.12 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

WORKDIR /opt/bfr-gpu
COPY pyproject.toml README.md LICENSE ./
COPY src src
# The package is this folder, and pyproject.toml bounds its dependencies.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[cuda12,cuml]"

# Writable by any user, so that `docker run --user` works.
ENV CUPY_CACHE_DIR=/tmp/cupy NUMBA_CACHE_DIR=/tmp/numba
WORKDIR /data
ENTRYPOINT ["bfr-gpu"]
CMD ["doctor"]
