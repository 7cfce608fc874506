FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY tools tools
RUN cargo build --release --locked --bin weir && strip target/release/weir

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 weir \
    && install -d -o weir -m 700 /var/lib/weir
COPY --from=build /source/target/release/weir /usr/local/bin/weir
USER 10001
ENV WEIR_DATA=/var/lib/weir WEIR_LISTEN=0.0.0.0:8000 WEIR_ADMIN=0.0.0.0:8001
VOLUME /var/lib/weir
EXPOSE 8000 8001
HEALTHCHECK CMD ["curl", "-fsS", "http://127.0.0.1:8001/readyz"]
ENTRYPOINT ["weir"]
CMD ["serve"]
