FROM debian:bookworm-slim AS host
RUN apt-get update && apt-get install -y --no-install-recommends busybox iproute2 iputils-ping tcpdump traceroute
CMD ["sleep", "infinity"]

FROM host AS compiler
RUN apt-get install -y --no-install-recommends gcc libc6-dev libcap-dev
COPY no-sys-admin.c /
RUN gcc -shared -fPIC -o /no-sys-admin.so /no-sys-admin.c -lcap

FROM host AS router
RUN apt-get install -y --no-install-recommends frr && sed -i s/ospfd=no/ospfd=yes/ /etc/frr/daemons
COPY --from=compiler /no-sys-admin.so /usr/local/lib/
COPY --chmod=755 start-frr /usr/local/bin/
CMD ["start-frr"]
