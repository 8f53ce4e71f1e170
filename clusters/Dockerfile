# From the repository's root: docker build -f clusters/Dockerfile -t cortex .

FROM python:3.14-bookworm AS build
COPY pyproject.toml setup.py README.md /source/
COPY cortex /source/cortex
COPY cython_ext /source/cython_ext
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels /source

FROM python:3.14-slim-bookworm
# KubeRay probes a pod's health with wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 cortex
COPY --from=build /wheels /wheels
# Job submission needs Ray's default extra. The wheel pins Ray's version.
RUN pip install --no-cache-dir /wheels/*.whl 'ray[default]'
COPY examples /opt/cortex/examples
COPY clusters/run-or-resume.sh /opt/cortex/
USER 1000
WORKDIR /home/cortex
# No usage reports, and with a launcher file in its home Ray queries no cloud metadata address.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=none
RUN echo '{}' > ray_bootstrap_config.yaml
