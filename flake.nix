# The dev shell, the package and the checks. docs/development.md says how far they are tested.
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

      # `cargo xtask policy` holds what this file takes from nixpkgs against xtask/src/setup/table.rs.
      libraries = [
        pkgs.libvirt
        # The shared C library comes first, or every program would be linked against the static one.
        pkgs.glibc
        pkgs.glibc.static
      ];
      hostTools = [
        pkgs.dnsmasq
        pkgs.e2fsprogs
        pkgs.iana-etc
        pkgs.iproute2
        pkgs.kmod
        pkgs.libvirt
        pkgs.nftables
        pkgs.podman
        pkgs.qemu_kvm
        pkgs.runc
        pkgs.slirp4netns
        pkgs.util-linux
      ];
      developmentTools = [
        pkgs.cargo
        pkgs.cargo-nextest
        pkgs.chromium
        pkgs.clippy
        pkgs.debian-archive-keyring
        pkgs.dpkg
        pkgs.iptables
        pkgs.mmdebstrap
        pkgs.nix
        pkgs.pkg-config
        pkgs.postgresql
        pkgs.python3
        pkgs.rustc
        pkgs.rustfmt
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
      appliance = {
        PLUMBLINE_KERNEL = "${kernel}/bzImage";
        PLUMBLINE_BUSYBOX = "${pkgs.pkgsStatic.busybox}/bin/busybox";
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
          nativeBuildInputs = [
            pkgs.makeWrapper
            pkgs.pkg-config
          ];
          postInstall = ''
            wrapProgram $out/bin/plumbline \
              --prefix PATH : ${lib.makeBinPath hostTools} \
              --set-default PLUMBLINE_KERNEL ${appliance.PLUMBLINE_KERNEL} \
              --set-default PLUMBLINE_BUSYBOX ${appliance.PLUMBLINE_BUSYBOX}
          '';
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
            nativeBuildInputs = developmentTools;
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

      devShells.${system}.default = pkgs.mkShell {
        packages = developmentTools ++ hostTools;
        buildInputs = libraries;
        env = appliance;
      };

      checks.${system} = {
        inherit plumbline;
      }
      // lib.genAttrs [ "format" "policy" "clippy" "schemas" "evidence" "docs" ] check;
    };
}
