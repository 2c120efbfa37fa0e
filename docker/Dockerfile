# From the repository's root: docker build --file docker/Dockerfile --tag schedpolicy:0.2.0 .
ARG BUILDER=rust:1.95
FROM ${BUILDER} AS build
WORKDIR /source
COPY . .
# With an explicit target, crt-static applies to the program and not to build scripts.
RUN target=$(rustc --print host-tuple) && \
    RUSTFLAGS="-C target-feature=+crt-static" \
    cargo build --release --locked --target "$target" --workspace --bins && \
    cp "target/$target/release/schedpolicy" "target/$target/release/schedpolicy-controller" / && \
    rm -rf target

FROM scratch
COPY --from=build /schedpolicy /schedpolicy-controller /source/LICENSE /
USER 65532:65532
ENV SCHEDPOLICY_LISTEN=0.0.0.0:50051 SCHEDPOLICY_ADMIN_LISTEN=0.0.0.0:9464
EXPOSE 50051 9464
ENTRYPOINT ["/schedpolicy"]
CMD ["serve"]
