# For amd64 and arm64:  docker buildx build --platform linux/amd64,linux/arm64 -t fedsentry .
FROM python:3.11-slim-bookworm AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python -m venv /opt/fedsentry \
    && /opt/fedsentry/bin/pip install --no-cache-dir --only-binary :all: '/source[flare]'

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/fedsentry \
    --shell /usr/sbin/nologin fedsentry
COPY --from=build /opt/fedsentry /opt/fedsentry
ENV PATH=/opt/fedsentry/bin:$PATH
USER 10001:10001
WORKDIR /var/lib/fedsentry
VOLUME /var/lib/fedsentry
ENTRYPOINT ["fedsentry"]
CMD ["--help"]
