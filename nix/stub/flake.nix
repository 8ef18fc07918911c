# A stand-in for nixpkgs, so that the project's flake can be evaluated offline. It builds nothing.
# It has only the names in nix/attributes.json, which xtask puts beside a copy of this file.
# It has no other source, as nixpkgs cannot be read offline. That file is written by hand from nixpkgs' own files, and
# not from flake.nix or xtask's table of prerequisites. So this checks those two against it, and cannot check the file itself.
{
  outputs =
    _:
    let
      inherit (builtins) attrNames concatMap filter;
      system = "x86_64-linux";
      seen = builtins.fromJSON (builtins.readFile ./attributes.json);

      genAttrs =
        names: value:
        builtins.listToAttrs (
          map (name: {
            inherit name;
            value = value name;
          }) names
        );

      # The names that follow `prefix` in the dotted keys of `listed`.
      below =
        listed: prefix:
        concatMap (
          key:
          let
            found = builtins.match "${prefix}[.]([^.]+).*" key;
          in
          if found == null then [ ] else found
        ) (attrNames listed);

      # Keeping the arguments as JSON forces all of them, and lets xtask read them.
      stub =
        name: arguments:
        derivation {
          inherit name system;
          builder = "/bin/false";
          arguments = builtins.toJSON arguments;
        };

      builder =
        name: arguments:
        let
          listed = seen.arguments.${name};
          withParts =
            key:
            if below listed key == [ ] then
              [ key ]
            else
              map (part: "${key}.${part}") (attrNames arguments.${key});
          unseen = filter (key: !(listed ? ${key})) (concatMap withParts (attrNames arguments));
        in
        if unseen == [ ] then
          stub name arguments
        else
          throw "nix/attributes.json does not list ${toString unseen} as an argument of ${name}";

      searchPath = folder: paths: builtins.concatStringsSep ":" (map (path: "${path}/${folder}") paths);

      # What is more than a package. The flake reaches one of these only if it is listed too.
      imitations = genAttrs (attrNames seen.arguments) builder // {
        "lib.assertMsg" = holds: message: holds || throw message;
        "lib.genAttrs" = genAttrs;
        "lib.makeBinPath" = searchPath "bin";
        "lib.makeLibraryPath" = searchPath "lib";
        "lib.versionAtLeast" = version: least: builtins.compareVersions version least >= 0;
        "pkgs.rustc" = stub "pkgs.rustc" { } // {
          version = seen.rustc;
        };
      };

      members = path: genAttrs (below seen.attributes path) (name: member "${path}.${name}");
      member = path: imitations.${path} or (stub path { } // members path);
    in
    {
      lib = members "lib";
      legacyPackages.${system} = members "pkgs";
    };
}
