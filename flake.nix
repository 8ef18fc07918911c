# The dev shells, the package and the checks. docs/development.md says how far they are tested.
{
  description = "Builds a cyber range from a RAES scenario, and proves that what runs is what was planned";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-26.05";

  outputs =
    { self, nixpkgs }:
    let
      system = "x86_64-linux";
      pkgs = nixpkgs.legacyPackages.${system};
      inherit (nixpkgs) lib;
      workspace = (builtins.fromTOML (builtins.readFile ./Cargo.toml)).workspace.package;

      # Every name that this file takes from nixpkgs must be in nix/attributes.json.
      libraries = [
        pkgs.libvirt
        # The shared C library comes first, or every program would be linked against the static one.
        pkgs.glibc
        pkgs.glibc.static
      ];
      buildTools = [
        pkgs.cargo
        pkgs.cargo-nextest
        pkgs.clippy
        pkgs.pkg-config
        pkgs.rustc
        pkgs.rustfmt
      ];
      guestTools = [
        pkgs.dnsmasq
        pkgs.e2fsprogs
        pkgs.iproute2
        pkgs.kmod
        pkgs.libvirt
        pkgs.nftables
        pkgs.qemu_kvm
        pkgs.slirp4netns
        pkgs.util-linux
      ];
      containerTools = [
        pkgs.crun
        pkgs.podman
        pkgs.runc
      ];
      laneTools = [
        pkgs.chromium
        pkgs.iptables
        pkgs.pgbouncer
        pkgs.postgresql
        pkgs.python3
        pkgs.tcpdump
        pkgs.temporal-cli
      ];

      # nixpkgs keeps a kernel's modules in an output of their own; the appliance looks beside the image.
      kernel = pkgs.symlinkJoin {
        name = "appliance-kernel";
        paths = [
          pkgs.linux
          pkgs.linux.modules
        ];
      };

      # Compiled into the product as fallbacks. Settings would be lost under sudo, and refused with `--server`.
      defaults = tools: {
        PLUMBLINE_DEFAULT_KERNEL = "${kernel}/bzImage";
        PLUMBLINE_DEFAULT_BUSYBOX = "${pkgs.pkgsStatic.busybox}/bin/busybox";
        # This takes each package's output for programs, where nixpkgs has moved `sbin` into `bin`.
        PLUMBLINE_DEFAULT_PATH = lib.makeBinPath tools;
      };

      shell =
        { packages, env }:
        pkgs.mkShell {
          inherit packages env;
          buildInputs = libraries;
          # `nix develop` points these at a private folder. QEMU and PostgreSQL run as other users.
          shellHook = "unset TMP TMPDIR TEMP TEMPDIR";
        };

      common = {
        inherit (workspace) version;
        src = self;
        cargoLock.lockFile = ./Cargo.lock;
        buildInputs = libraries;
        # Guests need root and a network namespace, which a Nix build has not.
        doCheck = false;
      };

      plumbline = pkgs.rustPlatform.buildRustPackage (
        common
        // {
          pname = "plumbline";
          cargoBuildFlags = [ "--package=plumbline" ];
          nativeBuildInputs = [ pkgs.pkg-config ];
          env = defaults (guestTools ++ containerTools);
          meta = {
            license = [
              lib.licenses.mit
              lib.licenses.asl20
            ];
            mainProgram = "plumbline";
            platforms = [ system ];
          };
        }
      );

      # One step of `cargo xtask verify` that needs no privilege.
      check =
        step:
        pkgs.rustPlatform.buildRustPackage (
          common
          // {
            pname = "plumbline-${step}";
            nativeBuildInputs = buildTools;
            env.XTASK_NIX_SHELL = "default";
            buildPhase = "cargo xtask verify --only ${step}";
            installPhase = "touch $out";
          }
        );
    in
    assert lib.assertMsg (lib.versionAtLeast pkgs.rustc.version workspace.rust-version)
      "plumbline needs Rust ${workspace.rust-version}; this nixpkgs has ${pkgs.rustc.version}";
    {
      packages.${system} = {
        inherit plumbline;
        default = plumbline;
      };

      devShells.${system} = {
        default = shell {
          packages = buildTools ++ guestTools;
          env = defaults guestTools // {
            XTASK_NIX_SHELL = "default";
          };
        };
        full = shell {
          packages = buildTools ++ guestTools ++ containerTools ++ laneTools;
          env = defaults (guestTools ++ containerTools) // {
            XTASK_NIX_SHELL = "full";
            XTASK_PYTHON_LIBRARIES = lib.makeLibraryPath [
              pkgs.stdenv.cc.cc
              pkgs.zlib
            ];
          };
        };
      };

      checks.${system} = {
        inherit plumbline;
      }
      // lib.genAttrs [ "format" "policy" "clippy" "schemas" "evidence" "docs" ] check;
    };
}
