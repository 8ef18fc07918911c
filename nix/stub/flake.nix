# A stand-in for nixpkgs, so that the project's flake can be evaluated offline. It builds nothing.
# xtask writes attributes.json beside a copy of this file: the packages of its prerequisites table.
{
  outputs =
    _:
    let
      system = "x86_64-linux";

      # Keeping the arguments as JSON forces all of them, and lets xtask read what a shell holds.
      stub =
        name: arguments:
        derivation {
          inherit name system;
          builder = "/bin/false";
          arguments = builtins.toJSON arguments;
        };

      genAttrs =
        names: value:
        builtins.listToAttrs (
          map (name: {
            inherit name;
            value = value name;
          }) names
        );

      packages = builtins.mapAttrs (
        name: children: stub name { } // genAttrs children (child: stub "${name}.${child}" { })
      ) (builtins.fromJSON (builtins.readFile ./attributes.json));
    in
    {
      lib = {
        inherit genAttrs;
        assertMsg = holds: message: holds || throw message;
        licenses = genAttrs [ "mit" "asl20" ] (name: name);
        makeBinPath = paths: builtins.concatStringsSep ":" (map (path: "${path}/bin") paths);
        versionAtLeast = version: least: builtins.compareVersions version least >= 0;
      };

      legacyPackages.${system} = packages // {
        rustc = packages.rustc // {
          version = "1.95.0";
        };
        mkShell = stub "shell";
        symlinkJoin = { name, paths }: stub name paths;
        rustPlatform.buildRustPackage = arguments: stub arguments.pname arguments;
      };
    };
}
