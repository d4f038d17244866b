# From the repository's root:
#   docker build -f deploy/Dockerfile -t pawl:0.1.0 [--build-context workspace=YOUR_WORKSPACE] .
ARG PYTHON_IMAGE=python:3.11-slim-bookworm
ARG OPA_IMAGE=openpolicyagent/opa:1.17.0-static

FROM ${OPA_IMAGE} AS opa

FROM scratch AS workspace
COPY deploy/workspace/ /

FROM ${PYTHON_IMAGE} AS build
ARG EXTRAS=knowledge,mcp,opa,otel,postgres,presidio
WORKDIR /src
COPY LICENSE README.md pyproject.toml requirements.txt ./
COPY src/ src/
RUN python -m venv /opt/pawl \
    && /opt/pawl/bin/pip install --no-cache-dir --constraint requirements.txt ".[${EXTRAS}]"
# The model that finds names goes into /opt/pawl.
RUN case ",${EXTRAS}," in *,presidio,*) /opt/pawl/bin/pawl masking download ;; esac
COPY --from=workspace / /workspace/
# A workspace that has been used holds a database and keys.
RUN rm -rf /workspace/.pawl /workspace/.git /workspace/.env && chmod -R a+rX,go-w /workspace

FROM ${PYTHON_IMAGE}
COPY --from=opa /opa /usr/local/bin/opa
COPY --from=build /opt/pawl /opt/pawl
COPY --from=build /workspace /workspace
RUN groupadd --gid 10001 pawl \
    && useradd --uid 10001 --gid pawl --home-dir /tmp --no-create-home --shell /usr/sbin/nologin pawl \
    && install -d -o pawl -g pawl -m 0700 /workspace/.pawl
ENV PATH=/opt/pawl/bin:$PATH PAWL_WORKSPACE=/workspace HOME=/tmp HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /workspace
EXPOSE 8080
ENTRYPOINT ["pawl"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8080"]
