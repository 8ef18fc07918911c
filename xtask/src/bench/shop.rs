//! The tests' stack of nginx, an application and PostgreSQL, and how long Docker Compose takes over it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::context::Bench;
use super::podman;
use crate::shell::Run;

const FIXTURES: &str = "cli/tests/it/containers";

/// Prints the nanoseconds that `up --wait` and `down` take, with the images built and podman's service warm.
///
/// podman leaves health checks to systemd's timers. Loops with the file's own interval stand in for those.
const UP: &str = r#"
group=$1 base=$2 shop=$3
ip link set lo up
podman image exists debian-servers || podman import --quiet "$base" debian-servers >/dev/null
echo services: >ours.yaml
# podman 4.3 does not know that flag.
sed 's/ --link / /' "$shop/Dockerfile" >Dockerfile
for pair in web:web app:app migrate:db db:db; do
    service=${pair%:*} image=localhost/shop-${pair#*:}
    podman image exists "$image" ||
        podman build --quiet --format docker --network none --file "$PWD/Dockerfile" \
            --target "${pair#*:}" --tag "$image" "$shop" >/dev/null
    echo "  $service: {image: $image, cgroup_parent: /$group}" >>ours.yaml
done
podman system service --time 0 unix:///run/podman.sock &
export DOCKER_HOST=unix:///run/podman.sock
until podman --url $DOCKER_HOST version >/dev/null 2>&1; do sleep 0.1; done
for service in db app web; do
    while sleep 1; do podman healthcheck run "shop-$service-1" || true; done >/dev/null 2>&1 &
done
compose() { docker-compose --file "$shop/compose.yaml" --file ours.yaml "$@"; }
started=$(date +%s%N)
compose up --wait --no-build >&2
ended=$(date +%s%N)
test "$(compose exec -T web curl -fs localhost:8080/items)" = lamp
stopping=$(date +%s%N)
compose down --volumes --timeout 0 >&2
echo $((ended - started)) $(($(date +%s%N) - stopping))
"#;

pub(super) struct Shop {
    /// Its Compose file.
    pub(super) file: PathBuf,
    /// Where podman's storage and all else of this part lies.
    pub(super) folder: PathBuf,
    /// The root file system that its images are built on.
    pub(super) base: PathBuf,
    /// A state folder that has that image.
    pub(super) state: PathBuf,
}

impl Shop {
    pub(super) fn prepare(bench: &Bench<'_>, part: &str) -> Result<Self> {
        let fixtures = bench.repo.root.join(FIXTURES);
        let folder = bench.folder.join(part);
        podman::prepare(&folder)?;
        let base = bench.folder.join("debian-servers.tar");
        if !base.exists() {
            Command::new(fixtures.join("debian.sh")).arg(&base).read()?;
        }
        let state = folder.join("containers");
        bench.command(&state, "image add debian-servers").arg(&base).read()?;
        Ok(Self { file: fixtures.join("shop/compose.yaml"), folder, base, state })
    }

    /// The seconds that Docker Compose takes to start it, and to remove it.
    pub(super) fn up_and_down(&self) -> Result<[f64; 2]> {
        let shop = self.file.with_file_name("");
        podman::time(&self.folder, UP, &[self.base.as_os_str(), shop.as_os_str()])
    }
}
