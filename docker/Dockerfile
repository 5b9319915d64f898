# Build from the top of the checkout: docker build -f docker/Dockerfile -t stream-wkm .
FROM python:3.14-slim-trixie AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY stream_wkm stream_wkm
RUN python -m venv /opt/stream-wkm && /opt/stream-wkm/bin/pip install --no-cache-dir '.[avro,fast,parquet,protobuf]'
COPY --chmod=755 docker/entrypoint /opt/stream-wkm/bin/entrypoint
COPY docker/compile_kernels.py ./
RUN /opt/stream-wkm/bin/entrypoint --compile compile_kernels.py

FROM python:3.14-slim-trixie
COPY --from=build /opt/stream-wkm /opt/stream-wkm
RUN install -d -o 10001 -g 10001 -m 700 /state
USER 10001:10001
# Inside a container, only a published port can be reached.
ENV STREAM_WKM_METRICS_HOST=0.0.0.0
EXPOSE 9108
ENTRYPOINT ["/opt/stream-wkm/bin/entrypoint"]
CMD ["--help"]
