#!/bin/sh -eu
# debian.sh ARCHIVE: writes a root file system with Debian's nginx, PostgreSQL, OpenSSH, Python, tmux and vim.
archive=$(realpath "$1")
cd "$(dirname "$0")"
# PostgreSQL's compiler for queries is half of the system, and nothing here uses it.
set --
for unused in '/usr/share/doc/*' '/usr/share/locale/*' '*/libLLVM*' '*/libz3*' '*/bitcode/*'; do
    set -- "$@" "--dpkgopt=path-exclude=$unused"
done
exec unshare --mount mmdebstrap --variant=essential --dpkgopt=force-unsafe-io "$@" --skip=cleanup/run \
    --include=nginx-light,postgresql-15,openssh-server,openssh-client,curl,python3-psycopg2,tmux,vim-tiny \
    --customize-hook='chroot "$1" sh -eu <services.sh' bookworm "$archive"
