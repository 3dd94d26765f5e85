FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin hookloft \
    && install --directory --owner hookloft --mode 0700 /var/lib/hookloft
COPY --from=build /out/bin/hookloft /usr/local/bin/hookloft
USER 10001

# The data folder is made inside the volume, so the key files beside it are on the volume too.
VOLUME /var/lib/hookloft
WORKDIR /var/lib/hookloft
ENV HOOKLOFT_LISTEN=0.0.0.0:8470
EXPOSE 8470
ENTRYPOINT ["hookloft"]
CMD ["serve"]
