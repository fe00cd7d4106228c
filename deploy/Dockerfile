# From the repository's root: docker build -f deploy/Dockerfile -t cotenant .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked -p cotenant --bin cotenant && strip target/release/cotenant
COPY scripts/notices.py scripts/notices.py
RUN scripts/notices.py >NOTICES

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libssl3 \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -m 0700 -o 65532 -g 65532 /var/lib/cotenant
COPY --from=build /src/target/release/cotenant /usr/bin/cotenant
COPY --from=build /src/NOTICES /usr/share/doc/cotenant/
COPY LICENSE /usr/share/doc/cotenant/
USER 65532:65532
ENV COTENANT_CONFIG=/etc/cotenant/cotenant.toml
VOLUME /var/lib/cotenant
EXPOSE 6380 9380
ENTRYPOINT ["/usr/bin/cotenant"]
CMD ["serve"]
