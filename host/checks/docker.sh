# `--socket` on Docker, with the appliance and with an archive in the format that a pull stores.

inspect() {
    # Each mount asks for SELinux's label. podman forgets that once it has started the container.
    test "$(docker inspect --format '{{range .Mounts}}{{println .Mode}}{{end}}' "$(docker ps --quiet)" | sort | xargs)" = 'ro,z rw,z'
}

run_an_archive() {
    tar --create --directory /usr bin/busybox | podman import --quiet --change 'CMD ["/bin/busybox", "touch", "/ran"]' - app
    podman save --quiet --format docker-archive --output /tmp/app.tar app
    plumbline image add app /tmp/app.tar
    sed 's/type: compute/&, source: app/' "$here/solo.sdl.yaml" >/tmp/app.sdl.yaml
    plumbline $flags apply /tmp/app.sdl.yaml
    plumbline exec solo box -- /bin/busybox test -e /ran
    plumbline destroy solo --yes
}

flags='--backend oci --socket /run/docker.sock'
systemctl start docker
leaves_no_trace life_cycle "$flags"
leaves_no_trace run_an_archive
test -z "$(docker ps --all --quiet)"
