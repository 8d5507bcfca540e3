FROM python:3.15-slim AS build
WORKDIR /src
COPY pyproject.toml README.md deploy/constraints.txt ./
COPY solvers solvers
COPY service service
RUN python -m venv --without-pip /opt/tapcast \
    && python -m pip --python /opt/tapcast/bin/python install --no-cache-dir --constraint constraints.txt ".[connect]"

FROM python:3.15-slim
RUN useradd --uid 10001 --no-create-home tapcast && install -d -o tapcast /data
COPY --from=build /opt/tapcast /opt/tapcast
# Listening beyond loopback needs a token: give TAPCAST_ADMIN_TOKEN at run time.
ENV PATH=/opt/tapcast/bin:$PATH \
    TAPCAST_HOST=0.0.0.0 \
    TAPCAST_PORT=8000 \
    TAPCAST_STORE=sqlite:////data/tapcast.db
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['TAPCAST_PORT'])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["tapcast"]
CMD ["serve"]
